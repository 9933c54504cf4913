# OfficeHome, which is downloaded unless --data.root names it.
data: {name: office_home, augment: {flip: 0.5}}
