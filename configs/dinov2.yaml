# DINOv2 ViT-S/14. It takes any size that is a multiple of 14.
overlay: true
base: fine_tune
data: {size: 224, eval_crop: 1, resize: own}
model: {backbone: vit_small_patch14_dinov2.lvd142m}
