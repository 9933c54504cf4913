# RP's control: the rescaling that a zero-mean projection amounts to, without the projection.
base: sagnet
model:
  sr: {matcher: rms}
  cr: {matcher: rms}
