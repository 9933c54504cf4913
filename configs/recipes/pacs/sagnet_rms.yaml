# The method sagnet_rms, with the recipe of pacs/sagnet.
base: [pacs, fine_tune, sagnet_rms]
