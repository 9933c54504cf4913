# Frozen CLIP on your own data, starting from the class names.
# sagnet-rp train -c custom_clip --data.root MY_DATA --data.target DOMAIN
base: [custom, clip, probe, erm]
