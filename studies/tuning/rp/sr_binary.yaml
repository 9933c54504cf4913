base: pacs/no_adversary
model.sr.rp: {matrix: binary, warm_start: true, solver: linear, bank: 16}
