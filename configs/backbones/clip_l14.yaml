# OpenAI's CLIP ViT-L/14: eighteen times the arithmetic of the B/32.
base: clip
patch: 14
model: {backbone: vit_large_patch14_clip_quickgelu_224.openai}
