# PACS (Li et al. 2017), which is downloaded unless --data.root names it.
data: {name: pacs, augment: {flip: 0.5}}
