base: sr_fourier.yaml
model.sr.matcher: efdm
