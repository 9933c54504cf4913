# DINOv2 with LoRA, and style randomization between random projections of its patch tokens.
base: pacs/dinov2_sr
model: {sr: {rp: fast}}
