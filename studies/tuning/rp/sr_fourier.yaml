base: pacs/no_adversary
model.sr.rp: fast
