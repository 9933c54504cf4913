# A small fine-tuned DINOv2. Inside `auto`, the images decide its turns and zooms, and the time its size and steps.
base: [custom, dinov2, lp_ft, erm]
data:
  size: 84
  per_domain: 4
  symmetry: all
  zoom: [0.45, 1.5]
  views: 4
  augment: {crop_scale: [0.7, 1], brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1, grayscale: 0.1, invert: 0.1,
            randconv: 0.5}
model:
  blend: 0
  label_smoothing: 0.1
  probe: {head: discriminant}
optimizer: {lr: 1e-4, classifier_lr_factor: 3, layer_decay: 0.8, weight_decay: 0.01, warmup_steps: 10}
selection: {rule: last_step}
trainer: {max_steps: 200, val_every: 100000, save_every: 200}
method: dinov2_tuned
