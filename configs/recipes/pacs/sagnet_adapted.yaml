# SagNet's own domain adaptation, with half of the target's images and none of their labels.
base: pacs/sagnet
adaptation: {target_share: 0.5}
