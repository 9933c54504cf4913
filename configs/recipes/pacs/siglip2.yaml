# Frozen SigLIP 2: the classifier starts from the class names, and is held near them.
# sagnet-rp train -c pacs/siglip2 --data.target sketch
base: [pacs, siglip2, probe, erm]
