# sagnet-rp train -c pacs/clip --data.target sketch
# Frozen CLIP: the classifier starts from the class names, and is held near them.
base: [clip, probe]
data: {name: pacs}
