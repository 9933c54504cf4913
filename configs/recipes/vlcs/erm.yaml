# Plain training on VLCS, with the recipe of SagNet's authors (Nam et al. 2021), which was not tuned there.
# sagnet-rp train -c vlcs/erm --data.root DIR --data.target DOMAIN
base: [vlcs, fine_tune, erm]
