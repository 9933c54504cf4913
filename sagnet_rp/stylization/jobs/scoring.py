"""`style-metrics`: scores of stylized pictures, each with the network that gave it."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from sagnet_rp import hardware
from sagnet_rp.data.download import file_sha256
from sagnet_rp.data.images import read_image
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import track
from sagnet_rp.formats import FORMAT
from sagnet_rp.settings.style_metrics import StyleMetricSettings
from sagnet_rp.stylization.jobs.triples import Triple
from sagnet_rp.stylization.metrics import artfid
from sagnet_rp.stylization.metrics.style_distance import Summary, distances
from sagnet_rp.stylization.pictures import as_tensor, load_picture
from sagnet_rp.stylization.weight_files import WeightFile
from sagnet_rp.stylization.weights import PUBLIC, encoder_file, load_encoder

SMALLEST_SIDE = {"encoder": 9, "alexnet": 31, "inception": 75}


class Scorer:
    """Holds the networks, in float32, and what they made of the latest style."""

    def __init__(self, settings: StyleMetricSettings) -> None:
        self.settings, self.device = settings, hardware.pick_device(settings.device)
        wanted = [name for name in ("alexnet", "inception") if settings.artfid or getattr(settings, name)]
        self.files = {"encoder": encoder_file(settings.encoder)}
        self.files |= {name: PUBLIC[name].or_given(getattr(settings, name)) for name in wanted}
        self.encoder = load_encoder(self.files["encoder"], any_scale=True).to(self.device)
        self.lpips = _load_lpips(self.files["alexnet"]).to(self.device) if "alexnet" in wanted else None
        self.inception = _load_inception(self.files["inception"]).to(self.device) if "inception" in wanted else None
        self._style = lru_cache(maxsize=1)(self._describe_style)

    @torch.no_grad()
    @hardware.exact_float32()
    def score(self, triples: Sequence[Triple]) -> dict[str, Any]:
        """The means over `triples`, and each picture's own scores under `pictures`."""
        rows, features = [], []
        for triple in track(sorted(triples, key=lambda triple: (triple.style, triple.stylized)), "Scoring"):
            stylized = self._read(triple.stylized)
            rows.append((triple, self._distances(triple, stylized)))
            if self.inception:
                features.append((self.inception(stylized).cpu(), self._style(triple.style)[1]))
        scores = {name: fmean(row[name] for _, row in rows) for name in rows[0][1]}
        if features:
            ours, theirs = map(torch.cat, zip(*features, strict=True))
            scores["fid"] = artfid.fid_infinity(ours, theirs)
        if features and self.lpips:
            scores["artfid"] = artfid.artfid(scores["lpips"], scores["fid"])
        return {
            "format": FORMAT,
            "count": len(rows),
            "scores": scores,
            "networks": {name: {"file": str(path), "sha256": file_sha256(path)} for name, path in self.files.items()},
            "pictures": [{f"{role}_file": str(path) for role, path in vars(t).items()} | row for t, row in rows],
        }

    def _distances(self, triple: Triple, stylized: Tensor) -> dict[str, float]:
        content = as_tensor(read_image(triple.content), (stylized.shape[3], stylized.shape[2])).to(self.device)
        row = distances(self._summary(stylized), self._summary(content), self._style(triple.style)[0])
        return row | ({"lpips": self.lpips(stylized, content).item()} if self.lpips else {})

    def _describe_style(self, path: Path) -> tuple[Summary, Tensor | None]:
        picture = self._read(path)
        return self._summary(picture), self.inception(picture).cpu() if self.inception else None

    def _summary(self, picture: Tensor) -> Summary:
        return Summary.of(self.encoder(picture))

    def _read(self, path: Path) -> Tensor:
        picture = load_picture(path, self.settings.size, 1e6 * self.settings.max_megapixels)
        smallest = max(SMALLEST_SIDE[name] for name in self.files)
        if min(picture.shape[2:]) < smallest:
            raise UserError(f"{path}: these scores need sides of at least {smallest} px. Enlarge it with --size")
        return picture.to(self.device)


def _load_lpips(path: Path) -> nn.Module:
    lpips = artfid.Lpips()
    WeightFile.read(path).load_trunk_into(lpips.trunk, "torchvision's AlexNet")
    return lpips


def _load_inception(path: Path) -> nn.Module:
    inception = artfid.inception_trunk()
    WeightFile.read(path).load_trunk_into(inception, "an Inception network")
    return inception
