"""Training a decoder for style transfer."""
