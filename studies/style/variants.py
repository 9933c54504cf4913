"""The ways of stylizing that the study compares, behind one encoder and one decoder."""

from typing import Any

from PIL import Image

from sagnet_rp import RandomProjection, Stylizer
from sagnet_rp.matching import adain, efdm, rms_rescale
from sagnet_rp.stylization.images import as_image
from sagnet_rp.stylization.method import Encoded, MatchingMethod
from studies.style.inputs import SIZE

VARIANTS = {
    "AdaIN": (adain, None, 1),
    "AdaIN, paper": (adain, "paper", 1),
    "AdaIN, released": (adain, "adain", 1),
    "AdaIN, fast": (adain, "fast", 1),
    "EFDM": (efdm, None, 1),
    "EFDM, paper": (efdm, "paper", 1),
    "EFDM, released": (efdm, "efdm", 1),
    "EFDM, fast": (efdm, "fast", 1),
    "RMS rescaling": (rms_rescale, None, 1),
    "AdaIN, strength 0.5": (adain, None, 0.5),
}
"""The matcher, the RP preset and the strength."""


class Variants:
    def __init__(self, options: dict[str, Any]) -> None:
        self.stylizer = Stylizer(**options, size=SIZE)
        self.base = self.stylizer.loaded.method
        self.rps = {name: RandomProjection.preset(name).eval() for _, name, _ in VARIANTS.values() if name}

    def encode(self, image: Image.Image) -> Encoded:
        return self.base.content(self.stylizer.read_content(image).to(self.stylizer.loaded.device))

    def render(self, name: str, content: Encoded, style: Encoded) -> Image.Image:
        matcher, preset, strength = VARIANTS[name]
        method = MatchingMethod(self.base.encoder, self.base.decoder, matcher)
        return as_image(method.render(content, [(style, 1)], self.rps[preset] if preset else None, strength))
