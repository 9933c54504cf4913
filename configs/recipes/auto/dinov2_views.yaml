# Frozen DINOv2 on four small views. Inside `auto`, the images decide how the views are turned and zoomed.
base: custom_dinov2
data: {size: 112, symmetry: all, zoom: [0.45, 1.5], views: 4}
model:
  probe: {head: discriminant}
