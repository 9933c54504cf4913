"""Which starting weights were trained on pictures from the web at large. Imports no torch."""

import re

WEB_DATA = re.compile(
    r"clip|openai|laion|datacomp|dfn|webli|siglip|dinov[23]|lvd\d|swag|seer|_ig1b|_wsl|yfcc|jft|aimv2"
    r"|^eva|^beit(v2|3)|^vit_pe_|^vitamin|radio|intern|tipsv2|merged\d|_m38m"
)
"""Marks in timm's names, of such data or of a teacher that saw it."""


def is_web_trained(backbone: str, weights: str = "pretrained") -> bool:
    """Such a model has seen sketches, paintings and perhaps a benchmark's own pictures, as ImageNet's have not.

    `weights` is a result's tag, or the setting. For a local file these two names are all there is to go by.
    """
    return weights != "random" and any(WEB_DATA.search(name) for name in (backbone, weights))
