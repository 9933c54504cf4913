# DomainBed's protocol: a 20% holdout of every domain, its transforms, and the frozen batch norm of its published table.
data:
  split: domainbed
  eval_crop: none
  augment:
    crop_scale: [0.7, 1]
    crop_ratio_of: file
    flip: 0.5
    brightness: 0.3
    contrast: 0.3
    saturation: 0.3
    hue: 0.3
    grayscale: 0.1
model: {freeze_norm: true}
