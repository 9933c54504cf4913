# sagnet-rp train -c pacs/dinov2 --data.target sketch
# DINOv2 with LoRA.
base: [dinov2, lora]
data: {name: pacs, per_domain: 16}
model:
  sr: {enabled: false}
  adversary: {weight: 0}
trainer: {max_steps: 500, val_every: 100, save_every: 50}
