# Style transfer as an augmentation, on any method: AdaIN repaints half of the images in the style of others.
data:
  augment: {stylized: 0.5}
