# VLCS, from --data.root.
data: {name: vlcs}
