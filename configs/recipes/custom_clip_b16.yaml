# The recipe of custom_clip, on the finer ViT-B/16.
# sagnet-rp train -c custom_clip_b16 --data.root MY_DATA --data.target DOMAIN
base: [custom, clip_b16, probe, erm]
