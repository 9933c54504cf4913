# Frozen SigLIP 2 without the class names, for names that mean nothing to it.
base: custom_siglip2
model:
  text: {enabled: false}
