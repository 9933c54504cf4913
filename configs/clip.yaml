# OpenAI's CLIP ViT-B/32, with a classifier that starts from the class names. Needs the extra `clip`.
overlay: true
base: fine_tune
data: {size: 224, eval_crop: 1, resize: own}
model:
  backbone: vit_base_patch32_clip_quickgelu_224.openai
  text: {enabled: true}
optimizer: {lr: 1e-5, classifier_lr_factor: 1}
