# The same as `stylized`, with the styles matched between random projections.
base: stylized
data:
  augment:
    stylizer: {rp: fast}
