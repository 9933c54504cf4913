"""Further views of a picture, for a probe. Each is seeded by the picture's own bytes, and by nothing else."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from sagnet_rp.data.augment import augment_in_pieces, draw_plan
from sagnet_rp.data.changes import apply_changes
from sagnet_rp.data.crops import Crops, axes
from sagnet_rp.data.images import read_image
from sagnet_rp.data.parcel import Parcel
from sagnet_rp.data.store import stored_side
from sagnet_rp.data.textures import draw_randconv
from sagnet_rp.data.threads import read_each
from sagnet_rp.data.trivial import draw_trivial
from sagnet_rp.models.features import BATCH, FrozenFeatures
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings

VERSION = 1
AUGMENTATION, PARTNER, MIXING = 1, 2, 3  # separate streams of random numbers
OF_A_BATCH = {"stylized", "stylizer", "fourier", "start_size", "full_size_from"}
"""Augmentations that need other pictures, or steps."""


class Views:
    """With style randomization (SR), a view's partner is a random texture, since no other picture may have a part."""

    def __init__(self, settings: TrainSettings, features: FrozenFeatures) -> None:
        self.settings, self.features, self.preprocessing = settings, features, features.model.preprocessing
        self.variant: dict[str, Any] = {
            "version": VERSION,
            "precision": features.precision,
            "augment": settings.data.augment.model_dump(mode="json", exclude=OF_A_BATCH, exclude_defaults=True),
        }
        self.network = None
        if (model := settings.model).sr.enabled:
            self.variant |= {"sr": model.sr.model_dump(mode="json", exclude_defaults=True), "stride": model.stride}
            alone = model.model_copy(update={"adversary": model.adversary.model_copy(update={"weight": 0})})
            self.network = SagNet.from_settings(features.model.backbone, alone, settings.data.size, seed=0).eval()

    def __call__(self, paths: Sequence[Path | str]) -> Tensor:
        """Features `(N, model.probe.views, D)`."""
        return torch.stack([self._view(paths, number) for number in range(self.settings.model.probe.views)], 1)

    def _view(self, paths: Sequence[Path | str], number: int) -> Tensor:
        def embed(chosen: list[Path | str], hashes: list[str]) -> Iterator[Tensor]:
            pictures = [(path, [int(key, 16), number]) for path, key in zip(chosen, hashes, strict=True)]
            augmented = read_each(lambda picture: (self.augmented(*picture), picture[1]), pictures)
            while batch := list(islice(augmented, BATCH)):
                images, seeds = zip(*batch, strict=True)
                yield self._embed(torch.cat(images).to(self.features.device), seeds, number)

        return self.features.cached(paths, embed, self.variant | {"view": number}, f"Computing view {number + 1}")

    def augmented(self, path: Path | str, seed: list[int]) -> Tensor:
        """Normalised `(1, 3, size, size)`, made as a training batch's images are."""
        data, rng = self.settings.data, np.random.default_rng([*seed, AUGMENTATION])
        picture = read_image(Path(path), data.value_range, self.preprocessing.tolerate_truncated)
        scale = min(1, stored_side(data) / min(picture.size))
        width, height = (round(side * scale) for side in picture.size)
        pixels, shapes = (
            np.array(picture.resize((width, height), Image.Resampling.BILINEAR)),
            np.array([[height, width]]),
        )
        plan = draw_plan(shapes, data.augment, rng, squashed=data.eval_crop is None)
        drawn = (
            Crops(np.arange(1), pixels[None], *axes(plan.boxes, plan.flips, shapes[0], data.size)),
            list(draw_trivial(1, data.augment.trivial, data.size, rng)),
            draw_randconv(1, data.augment.randconv, rng),
        )
        crops, trivial, randconv = Parcel(drawn).open(torch.device("cpu"))
        image = apply_changes(augment_in_pieces([crops], plan, data.size), trivial)
        return apply_changes(self.preprocessing.normalize(image), [randconv])

    def _embed(self, images: Tensor, seeds: Iterable[list[int]], number: int) -> Tensor:
        model, network = self.features.model, self.network
        if network is None or network.sr is None:
            return model.embed(images)
        network.to(images.device)
        textures = [texture(images.shape[-1], np.random.default_rng([*seed, PARTNER])) for seed in seeds]
        partners = self.preprocessing.normalize(torch.cat(textures).to(images.device))
        swap, mixed = torch.tensor([1, 0], device=images.device), []
        pairs = torch.stack([network.extractor(images), network.extractor(partners)], 1)
        with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
            for pair, seed in zip(pairs, seeds, strict=True):
                torch.manual_seed(int(np.random.SeedSequence([*seed, MIXING]).generate_state(1)[0]))
                mixed.append(network.sr.mix(pair, swap, number)[0])
        taken: list[Tensor] = []
        with model.backbone.get_classifier().register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0])):
            network.content_head(torch.stack(mixed))
        return taken[0].clone()


def texture(size: int, rng: np.random.Generator) -> Tensor:
    """`(1, 3, size, size)` in [0, 1]: noise at every scale, with a random roughness, palette and contrast."""
    sides = 2 ** np.arange(1, int(np.log2(size)) + 1)
    weights = sides ** -rng.uniform(0, 1)
    layers = (
        interpolate(torch.from_numpy(weight * rng.standard_normal((1, 3, side, side))), size, mode="bilinear")
        for side, weight in zip(sides, weights / np.linalg.norm(weights), strict=True)
    )
    palette = rng.uniform(0.5, 3) * (rng.standard_normal((1, 3)) + rng.uniform() * rng.standard_normal((3, 3)))
    colours = torch.einsum("oc,nchw->nohw", torch.from_numpy(palette), torch.stack([*layers]).sum(0))
    return (colours + torch.from_numpy(rng.normal(rng.normal(), 0.5, (3, 1, 1)))).sigmoid().float()
