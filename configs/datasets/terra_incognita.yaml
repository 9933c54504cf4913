# TerraIncognita, from --data.root.
data: {name: terra_incognita}
