# SigLIP 2 ViT-B/16, with a classifier that starts from the class names. Needs the extra `clip`.
base: clip
kind: open_clip
patch: 16
data: {eval_crop: none}
model: {backbone: "ViT-B-16-SigLIP2:webli"}
