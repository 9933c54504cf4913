# SagNet with every change that gained over a point in the tuning: RP, stronger augmentation and no dropout.
base: [pacs/sagnet_rp, strong_augment]
model: {dropout: 0}
