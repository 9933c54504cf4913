# SagNet on TerraIncognita, with the recipe of SagNet's authors (Nam et al. 2021), which was not tuned there.
# sagnet-rp train -c terra_incognita/sagnet --data.root DIR --data.target DOMAIN
base: [terra_incognita, fine_tune, sagnet]
