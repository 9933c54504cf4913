# sagnet-rp train -c pacs/clip_b16 --data.target sketch
# The recipe of pacs/clip, on the finer ViT-B/16.
base: [clip_b16, probe]
data: {name: pacs}
