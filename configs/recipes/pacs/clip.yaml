# Frozen CLIP: the classifier starts from the class names, and is held near them.
# sagnet-rp train -c pacs/clip --data.target sketch
base: [pacs, clip, probe, erm]
