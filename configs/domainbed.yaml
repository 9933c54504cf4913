# DomainBed's protocol: a 20% holdout of every domain, its transforms, and the frozen batch norm of its published table.
# Frozen batch norm needs a low rate, such as that of `pacs/domainbed`. With `cpu` or `a1`, add --model.freeze_norm false.
overlay: true
data:
  split: domainbed
  eval_crop: none
  augment: {crop_scale: [0.7, 1], brightness: 0.3, contrast: 0.3, saturation: 0.3, hue: 0.3, grayscale: 0.1}
model: {freeze_norm: true}
