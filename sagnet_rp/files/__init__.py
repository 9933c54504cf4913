"""Reading and writing files: images, text, tensors, figures, and what is cached."""
