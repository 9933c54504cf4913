# A probe first, then every weight (Kumar et al. 2022), then a blend with the start (Wortsman et al. 2022).
model: {tuning: lp_ft, blend: 0.5}
