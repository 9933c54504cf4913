# SagNet on DomainNet, with the recipe of SagNet's authors (Nam et al. 2021), which was not tuned there.
# sagnet-rp train -c domain_net/sagnet --data.root DIR --data.target DOMAIN
base: [domain_net, fine_tune, sagnet]
