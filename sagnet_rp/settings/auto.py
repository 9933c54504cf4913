"""The defaults of `auto`."""

CANDIDATES = ("custom_clip", "auto/clip_unnamed", "custom_dinov2", "custom_lora")
"""In the order in which they are tried, the cheapest first."""
MINUTES = 10
