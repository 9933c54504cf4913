# Frozen SigLIP 2: the classifier starts from the class names, and is held near them.
# sagnet-rp train -c office_31/siglip2 --data.root DIR --data.target amazon
base: [office_31, siglip2, probe, erm]
