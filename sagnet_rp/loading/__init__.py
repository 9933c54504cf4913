"""From files to batches: the pixel cache, the sampler, preprocessing and augmentation."""
