# A probe first, then low-rank changes to the frozen backbone (Hu et al. 2022). Needs the extra `lora`.
model: {tuning: lora}
