# pacs/strong without SagNet's two parts. It keeps MixStyle.
base: pacs/strong
method: strong_no_sagnet
model: {sr: {enabled: false}, adversary: {weight: 0}}
