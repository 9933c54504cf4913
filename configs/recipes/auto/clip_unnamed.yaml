# Frozen CLIP without the class names, for names that mean nothing to it.
base: custom_clip
model:
  text: {enabled: false}
