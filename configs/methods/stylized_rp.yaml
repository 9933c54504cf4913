# The same as `stylized`, with the styles matched between random projections.
overlay: true
base: stylized
data:
  augment:
    stylizer: {rp: fast}
