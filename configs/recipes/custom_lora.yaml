# DINOv2 with LoRA, for data on which frozen features fall short.
# sagnet-rp train -c custom_lora --data.root MY_DATA --data.target DOMAIN
base: [custom, dinov2, lora, erm]
data: {per_domain: 16}
trainer: {max_steps: 500, val_every: 100, save_every: 50}
