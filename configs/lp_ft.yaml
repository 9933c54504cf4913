# A probe first, then every weight (Kumar et al. 2022), then a blend with the start (Wortsman et al. 2022).
overlay: true
base: fine_tune
model: {tuning: lp_ft, blend: 0.5}
optimizer: {classifier_lr_factor: 1}
