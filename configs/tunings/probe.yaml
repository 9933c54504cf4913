# The backbone stays frozen, and a classifier is fitted to its cached features.
usual: {method: erm, schedule: brief}
model: {tuning: probe}
