base: [pacs/no_adversary, strong_augment]
