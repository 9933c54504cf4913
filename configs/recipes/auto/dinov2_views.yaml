# Frozen DINOv2 on four turned and zoomed views, for images with no upright, such as cells or parts.
base: custom_dinov2
data: {symmetry: all, zoom: [0.45, 1.5], views: 4}
