# DINOv2 ViT-S/14.
kind: transformer
patch: 14
usual: {tuning: probe}
model: {backbone: vit_small_patch14_dinov2.lvd142m}
