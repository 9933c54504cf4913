# The method efdmix, with the recipe of pacs/sagnet.
base: [pacs, fine_tune, efdmix]
