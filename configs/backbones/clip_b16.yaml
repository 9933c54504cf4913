# OpenAI's CLIP ViT-B/16: four times the arithmetic of the B/32.
base: clip
patch: 16
model: {backbone: vit_base_patch16_clip_quickgelu_224.openai}
