# The method sagnet_rp_paper, with the recipe of pacs/sagnet.
base: [pacs, fine_tune, sagnet_rp_paper]
