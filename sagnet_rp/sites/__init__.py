"""A site: its images, its draws and its labels, and what those let one promise."""
