# sagnet-rp train -c custom_clip_b16 --data.root MY_DATA --data.target DOMAIN
# The recipe of custom_clip, on the finer ViT-B/16.
base: [custom, clip_b16, probe]
data: {eval_crop: none}
