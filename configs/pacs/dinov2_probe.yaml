# sagnet-rp train -c pacs/dinov2_probe --data.target sketch
# Frozen DINOv2, with a linear classifier.
base: [dinov2, probe]
data: {name: pacs}
