# The method mixstyle, with the recipe of pacs/sagnet.
base: [pacs, fine_tune, mixstyle]
