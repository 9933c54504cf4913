# SWAD (Cha et al. 2021), on top of any method: the average of the weights in the valley of the validation loss.
# It expects a constant rate and frequent validation.
average: {kind: swad}
optimizer: {schedule: constant}
trainer: {val_every: 50}
