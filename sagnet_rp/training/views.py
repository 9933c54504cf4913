"""Further views of an image, for a probe. Each is seeded by the image's own bytes, and by nothing else."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from sagnet_rp.files.images import read_image
from sagnet_rp.files.threads import read_each
from sagnet_rp.hardware import autocast, exact_float32
from sagnet_rp.loading.augment.basic import Crops, augment_in_pieces, axes, draw_plan
from sagnet_rp.loading.augment.changes import Parcel, apply_changes
from sagnet_rp.loading.augment.further import draw_randconv, draw_trivial
from sagnet_rp.loading.store import stored_side
from sagnet_rp.models.classifier import Classifier, evaluation_mode
from sagnet_rp.models.features import AT_ONCE, FrozenEncoder
from sagnet_rp.models.hooks import with_features
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings

VERSION = 1
AUGMENTATION, PARTNER, MIXING = 1, 2, 3  # separate streams of random numbers
OF_A_BATCH = {"stylized", "stylizer", "fourier", "start_size", "full_size_from"}
"""Augmentations that need other images, or steps."""


class Views:
    """With style randomization (SR), a view's partner is a random texture, since no other image may have a part."""

    def __init__(self, settings: TrainSettings, model: Classifier) -> None:
        assert isinstance(model.encoder, FrozenEncoder)
        self.settings, self.model, self.encoder, self.preprocessing = (
            settings,
            model,
            model.encoder,
            model.preprocessing,
        )
        augment = settings.data.augmentation.model_dump(mode="json", exclude=OF_A_BATCH)
        self.variant: dict[str, Any] = {"version": VERSION, "augment": augment}
        self.network = None
        if (chosen := settings.model).sr.enabled:
            self.variant |= {"sr": chosen.sr.model_dump(mode="json"), "stride": chosen.stride}
            alone = chosen.model_copy(update={"adversary": chosen.adversary.model_copy(update={"weight": 0})})
            self.network = SagNet.from_settings(model.backbone, alone, settings.data.size, seed=0).eval()

    def __call__(self, paths: Sequence[Path | str]) -> Tensor:
        """Features `(N, model.probe.views, D)`."""
        return torch.stack([self._view(paths, number) for number in range(self.settings.model.probe.views)], 1)

    def _view(self, paths: Sequence[Path | str], number: int) -> Tensor:
        device = self.model.head.weight.device

        @exact_float32()
        def embed(chosen: list[Path | str], hashes: list[str]) -> Tensor:
            seeded = [(path, [int(key, 16), number]) for path, key in zip(chosen, hashes, strict=True)]
            augmented, rows = read_each(lambda one: (self.augmented(*one), one[1]), seeded), []
            while batch := list(islice(augmented, AT_ONCE)):
                images, seeds = zip(*batch, strict=True)
                with evaluation_mode(self.model), autocast(device, self.model.precision):
                    rows.append(
                        self._embed(torch.cat(images).to(device), seeds, number).to("cpu", torch.float32, copy=True)
                    )
            return torch.cat(rows)

        return self.encoder.cached(paths, embed, self.variant | {"view": number}, f"Computing view {number + 1}")

    def augmented(self, path: Path | str, seed: list[int]) -> Tensor:
        """Normalised `(1, 3, size, size)`, made as a training batch's images are."""
        data, rng = self.settings.data, np.random.default_rng([*seed, AUGMENTATION])
        whole = read_image(Path(path), data.value_range, self.preprocessing.tolerate_truncated)
        scale = min(1, stored_side(data) / min(whole.size))
        width, height = (round(side * scale) for side in whole.size)
        pixels, shapes = np.array(whole.resize((width, height), Image.Resampling.BILINEAR)), np.array([[height, width]])
        plan = draw_plan(shapes, data.augment, rng, data.squashes)
        drawn = (
            Crops(np.arange(1), pixels[None], *axes(plan.boxes, plan.flips, shapes[0], data.size)),
            list(draw_trivial(1, data.augment.trivial, data.size, rng)),
            draw_randconv(1, data.augment.randconv, rng),
        )
        crops, trivial, randconv = Parcel(drawn).open(torch.device("cpu"))
        image = apply_changes(augment_in_pieces([crops], plan, data.size), trivial)
        return apply_changes(self.preprocessing.normalize(image), [randconv])

    def _embed(self, images: Tensor, seeds: Iterable[list[int]], number: int) -> Tensor:
        model, network = self.model, self.network
        if network is None or network.sr is None:
            return model.with_features(images)[1]
        network.to(images.device)
        textures = [texture(images.shape[-1], np.random.default_rng([*seed, PARTNER])) for seed in seeds]
        partners = self.preprocessing.normalize(torch.cat(textures).to(images.device))
        swap, mixed = torch.tensor([1, 0], device=images.device), []
        pairs = torch.stack([network.extractor(images), network.extractor(partners)], 1)
        with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
            for pair, seed in zip(pairs, seeds, strict=True):
                torch.manual_seed(int(np.random.SeedSequence([*seed, MIXING]).generate_state(1)[0]))
                mixed.append(network.sr.mix(pair, swap, number)[0])
        return with_features(model.backbone, network.content_head, torch.stack(mixed))[1]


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
