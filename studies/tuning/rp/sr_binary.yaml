base: pacs/no_adversary
model.sr.rp: {preset: paper, matrix: binary, warm_start: true, solver: linear, bank: 16}
