# Frozen CLIP, with a short search of the learning rate and of each method's own ranges.
base: pacs/clip
model: {text: {prompts: ["a photo of a {}."]}}
trainer: {max_steps: 100, val_every: 25}
sweep:
  draws: 4
  ranges: {optimizer.lr: "log:1e-5:1e-3"}
