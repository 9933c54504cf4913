# The method sagnet_rp_binary, with the recipe of pacs/sagnet.
base: [pacs, fine_tune, sagnet_rp_binary]
