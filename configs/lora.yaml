# Low-rank changes to a frozen backbone (Hu et al. 2022), from a probe's classifier. Needs the extra `lora`.
overlay: true
base: fine_tune
model: {tuning: lora, lora: {probe_first: true}}
optimizer: {lr: 5e-5, classifier_lr_factor: 1, layer_decay: 1, weight_decay: 0.01}
