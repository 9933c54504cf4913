base: sr_fourier.yaml
model.sr.rp_share: 0.5
