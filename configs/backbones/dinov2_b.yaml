# DINOv2 ViT-B/14: four times the arithmetic of the S/14.
base: dinov2
model: {backbone: vit_base_patch14_dinov2.lvd142m}
