# DINOv2 with LoRA.
# sagnet-rp train -c pacs/dinov2 --data.target sketch
base: [pacs, dinov2, lora, erm]
data: {per_domain: 16}
trainer: {max_steps: 500, val_every: 100, save_every: 50}
