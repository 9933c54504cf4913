"""Choosing a model for a user's data, and estimating how it does at a new site."""
