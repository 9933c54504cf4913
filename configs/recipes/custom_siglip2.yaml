# Frozen SigLIP 2: the classifier starts from the class names, and is held near them.
# sagnet-rp train -c custom_siglip2 --data.root MY_DATA --data.target DOMAIN
base: [custom, siglip2, probe, erm]
