"""Style transfer on files: folder jobs, scores and grids."""
