# What a kind of backbone expects: its `settings`, and an optimizer for each tuning. `frozen_norm` stands in for `full`
# where batch norm keeps its pretrained statistics, which collapses at the usual rates.
transformer: &transformer
  settings:
    data: {eval_crop: 1}
    model: {dropout: 0}
  optimizers:
    full: &full
      {name: adamw, lr: 2e-5, classifier_lr_factor: 10, layer_decay: 0.8, weight_decay: 0.05, decay_norms: false,
       clip: 1, warmup_steps: 50}
    lp_ft: &lp_ft {<<: *full, classifier_lr_factor: 1}
    lora: &lora {<<: *lp_ft, lr: 5e-5, layer_decay: 1, weight_decay: 0.01}
    probe: &probe {name: adamw, lr: 1e-4, weight_decay: 0, decay_norms: false, warmup_steps: 20}

# An open_clip model by its MODEL:TAG, whose classifier starts from the class names.
open_clip:
  <<: *transformer
  settings:
    data: {eval_crop: 1}
    model: {dropout: 0, text: {enabled: true}}

# torchvision's ImageNet weights, with the optimizer of SagNet's authors, and with DomainBed's for frozen batch norm.
torchvision:
  settings: &cnn
    data: {resize: bilinear}
    model: {stride: 8}
  optimizers: &optimizers
    full: {name: sgd, lr: 0.004, momentum: 0.9, weight_decay: 1e-4}
    frozen_norm: {name: adam, lr: 5e-5, weight_decay: 0}
    lp_ft: *lp_ft
    lora: *lora
    probe: *probe

# timm's a1, a2 and a3 weights, which need far larger steps.
a1:
  settings: *cnn
  optimizers:
    <<: *optimizers
    full: {name: adamw, lr: 1e-3, weight_decay: 0.01, warmup_steps: 20}

# Any other network with batch norm, such as EfficientNet, MobileNet or RegNet.
batch_norm:
  settings: {}
  optimizers:
    <<: *optimizers
    full: {name: adamw, lr: 3e-4, classifier_lr_factor: 10, weight_decay: 0.01, warmup_steps: 20}

# A network with neither attention nor batch norm, such as ConvNeXt, VGG or a mixer, which large steps collapse.
no_batch_norm:
  settings: {}
  optimizers:
    full: {name: adamw, lr: 5e-5, classifier_lr_factor: 20, weight_decay: 0.01, clip: 1, warmup_steps: 20}
    lp_ft: *lp_ft
    lora: *lora
    probe: *probe
