base: pacs/sagnet
model.cr.rp: fast
