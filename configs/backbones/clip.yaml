# OpenAI's CLIP ViT-B/32, with a classifier that starts from the class names. Needs the extra `clip`.
kind: transformer
patch: 32
usual: {tuning: probe}
optimizers: {full: {lr: 1e-5, classifier_lr_factor: 1}}
model:
  backbone: vit_base_patch32_clip_quickgelu_224.openai
  text:
    enabled: true
    prompts:  # the seven that OpenAI selected on ImageNet
      - itap of a {}.
      - a bad photo of the {}.
      - a origami {}.
      - a photo of the large {}.
      - a {} in a video game.
      - art of the {}.
      - a photo of the small {}.
