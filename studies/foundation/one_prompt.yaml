base: pacs/clip
model: {text: {prompts: ["a photo of a {}."]}}
