# The method no_adversary, with the recipe of pacs/sagnet.
base: [pacs, fine_tune, no_adversary]
