# Frozen DINOv2 on your own data. The class names play no part.
# sagnet-rp train -c custom_dinov2 --data.root MY_DATA --data.target DOMAIN
base: [custom, dinov2, probe, erm]
