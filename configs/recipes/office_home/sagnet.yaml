# SagNet on OfficeHome, with the recipe of SagNet's authors (Nam et al. 2021), which was not tuned there.
# sagnet-rp train -c office_home/sagnet --data.target DOMAIN
base: [office_home, fine_tune, sagnet]
