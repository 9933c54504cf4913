"""A model's predictions, and what follows from them: scores, calibration, charts and a page."""
