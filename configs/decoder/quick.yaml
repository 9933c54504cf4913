# sagnet-rp train-decoder -c decoder/quick --content PHOTOS --style PAINTINGS --out runs/decoder
# Small crops, with pixel and colour losses: recognisable images from a CPU. Add --method efdm for EFDM's losses.
method: adain
steps: 4000
save_every: 200
workers: 0
crops: {batch_size: 4, resize: 224, sides: [56, 64, 72], style_bank: 512, swap_channels: true}
loss: {style: 2, colour: 400, smoothness: 6, self_styled: 1, pixel: 100, reconstruct_share: 0.125}
adam: {lr: 4.0e-4, betas: [0.9, 0.99], decay: 0, warmup: 100, cooldown_share: 0.5, clip: 50}
