# sagnet-rp train -c custom_clip --data.root MY_DATA --data.target DOMAIN
# Frozen CLIP on your own data, starting from the class names.
base: [custom, clip, probe]
data: {eval_crop: none}
