# Every weight learns.
model: {tuning: full}
