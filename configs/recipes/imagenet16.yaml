# SagNet on 16-class ImageNet, the setting of its paper's shape-bias analysis. Such a run has the direct readout.
#   sagnet-rp train -c imagenet16 --data.root IMAGENET          (a folder with train/<synset>/*)
#   sagnet-rp adversary-study -c imagenet16 --data.root IMAGENET
# The optimizer and the schedule are not checked against the paper, and no full run of this config has been made.
data:
  name: imagenet16
  size: 224
  per_domain: 256
  single_source_factor: 1
  cache: none
  workers: 8
  augment: {flip: 0.5, brightness: 0, contrast: 0, saturation: 0, hue: 0}
optimizer: {lr: 0.001}
trainer: {max_steps: 30000, val_every: 1000, save_every: 1000}
