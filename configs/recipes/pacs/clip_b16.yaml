# The recipe of pacs/clip, on the finer ViT-B/16.
# sagnet-rp train -c pacs/clip_b16 --data.target sketch
base: [pacs, clip_b16, probe, erm]
