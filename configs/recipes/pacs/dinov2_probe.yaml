# Frozen DINOv2, with a linear classifier.
# sagnet-rp train -c pacs/dinov2_probe --data.target sketch
base: [pacs, dinov2, probe, erm]
