# SagNet on PACS, with the recipe of SagNet's authors (Nam et al. 2021).
# sagnet-rp train -c pacs/sagnet --data.target DOMAIN
base: [pacs, fine_tune, sagnet]
