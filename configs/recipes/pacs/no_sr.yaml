# The method no_sr, with the recipe of pacs/sagnet.
base: [pacs, fine_tune, no_sr]
