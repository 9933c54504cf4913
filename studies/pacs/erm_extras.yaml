# The control of `best.yaml`: its augmentation and dropout, with the content loss alone.
base: [pacs/erm, strong_augment]
model: {dropout: 0}
