# sagnet-rp train -c custom_lora --data.root MY_DATA --data.target DOMAIN
# DINOv2 with LoRA, for data on which frozen features fall short.
base: [custom_dinov2, lora]
data: {per_domain: 16}
trainer: {max_steps: 500, val_every: 100, save_every: 50}
