# The method sagnet_rp, with the recipe of pacs/sagnet.
base: [pacs, fine_tune, sagnet_rp]
