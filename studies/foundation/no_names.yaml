base: pacs/clip
model: {text: {enabled: false}}
