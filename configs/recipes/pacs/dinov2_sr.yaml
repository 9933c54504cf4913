# DINOv2 with LoRA, and style randomization of its patch tokens.
base: pacs/dinov2
model: {sr: {enabled: true, tokens: patches}}
