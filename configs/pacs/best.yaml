# SagNet with every change that scored above its own base in the tuning: RP, stronger augmentation and no dropout.
base: [pacs/sagnet_rp, strong_augment]
model: {dropout: 0}
