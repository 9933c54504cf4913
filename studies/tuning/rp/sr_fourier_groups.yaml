base: sr_fourier.yaml
model.sr.rp.groups: 4
