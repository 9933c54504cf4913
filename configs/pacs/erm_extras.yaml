# The control of `pacs/best`: its augmentation and dropout, with the content loss alone.
base: [pacs/erm, strong_augment]
model: {dropout: 0}
