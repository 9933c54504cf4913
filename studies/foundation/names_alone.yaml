base: pacs/clip
model: {probe: {penalties: [1e9]}}
