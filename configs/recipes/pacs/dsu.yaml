# The method dsu, with the recipe of pacs/sagnet.
base: [pacs, fine_tune, dsu]
