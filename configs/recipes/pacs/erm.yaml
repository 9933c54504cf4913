# Plain training on PACS, with the recipe of SagNet's authors (Nam et al. 2021).
# sagnet-rp train -c pacs/erm --data.target DOMAIN
base: [pacs, fine_tune, erm]
