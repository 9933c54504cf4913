"""Three ways to read a network's answer to the stimuli, and the shape bias that follows (Geirhos et al. 2019).

Shape bias is the share for shape, of the decisions that follow one of two conflicting cues.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import binomtest, bootstrap
from torch import Tensor

from sagnet_rp.analysis.observer import Observer
from sagnet_rp.datasets.benchmarks import CATEGORIES, category_of_synset, synsets
from sagnet_rp.datasets.cue_conflict import Stimulus
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.progress import track
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.settings.analysis import READOUT_NOTES

CONFIDENCE = 0.95
Interval = tuple[float, float]


def decide(logits: Tensor, members: Sequence[Sequence[int]]) -> Tensor:
    """For logits `(N, K)`, the category whose classes `members[i]` have the highest mean probability, `(N,)`.

    The softmax's denominator is common to all categories, and in logarithms nothing underflows.
    """
    means = [logits[:, list(classes)].double().logsumexp(1) - math.log(len(classes)) for classes in members]
    return torch.stack(means, dim=1).argmax(1)


def shape_share(shape: int, texture: int) -> float | None:
    """shape / (shape + texture), or None where neither cue was ever followed."""
    return shape / (shape + texture) if shape + texture else None


def wilson_interval(shape: int, texture: int) -> Interval | None:
    """Return the interval of the shape bias, for independent decisions."""
    if not shape + texture:
        return None
    low, high = binomtest(shape, shape + texture).proportion_ci(CONFIDENCE, method="wilson")
    return float(low), float(high)


def bootstrap_interval(shape: np.ndarray, texture: np.ndarray, resamples: int = 2000) -> Interval | None:
    """Return the interval of the shape bias, from counts `(N,)` for each image, which are resampled together."""
    decided = shape + texture > 0
    if decided.sum() < 2:
        return None
    low, high = bootstrap(
        (shape[decided], (shape + texture)[decided]),
        lambda shapes, totals, axis: shapes.sum(axis) / totals.sum(axis),
        paired=True,
        n_resamples=resamples,
        confidence_level=CONFIDENCE,
        method="percentile",
        random_state=0,
    ).confidence_interval
    return float(low), float(high)


def count_triplets(
    embeddings: Tensor,
    shapes: Sequence[str],
    textures: Sequence[str],
    shape_sources: Sequence[str],
    texture_sources: Sequence[str],
) -> np.ndarray:
    """For each image of `(N, D)` as the anchor: triplets that shape wins, that texture wins, and all, `(N, 3)`.

    A shape partner has the anchor's shape source and a texture of another category. A texture partner has its
    texture source and a shape of another category. Every pair of them is a triplet, won by the greater cosine; a tie
    is won by neither. Images whose shape and texture agree take no part.
    """
    shape, texture, shape_source, texture_source = map(np.array, (shapes, textures, shape_sources, texture_sources))
    unit = F.normalize(embeddings.double(), dim=1).cpu().numpy()
    conflicts = shape != texture
    counts = np.zeros((len(unit), 3), dtype=np.int64)
    for anchor in np.flatnonzero(conflicts):
        by_shape = conflicts & (shape_source == shape_source[anchor]) & (texture != texture[anchor])
        by_texture = conflicts & (texture_source == texture_source[anchor]) & (shape != shape[anchor])
        lead = (unit[by_shape] @ unit[anchor])[:, None] - unit[by_texture] @ unit[anchor]
        counts[anchor] = (lead > 1e-12).sum(), (lead < -1e-12).sum(), lead.size
    return counts


@dataclass(frozen=True)
class Score:
    model: str
    readout: str
    size: int | None
    precision: str | None
    stimuli: Sequence[Stimulus]
    counts: np.ndarray
    """For each stimulus, its trials that followed shape, that followed texture, and all of them: `(N, 3)`."""
    answers: Sequence[str] | None = None
    """The category given for each stimulus. The triplet test gives none."""
    people: bool = False

    @classmethod
    def of_answers(cls, stimuli: Sequence[Stimulus], answers: Sequence[str], **about: Any) -> Self:
        """A stimulus whose shape and texture agree is no trial."""
        counts = [
            (answer == stimulus.shape, answer == stimulus.texture, 1) if stimulus.conflicts else (0, 0, 0)
            for stimulus, answer in zip(stimuli, answers, strict=True)
        ]
        return cls(stimuli=stimuli, counts=np.array(counts, dtype=np.int64), answers=answers, **about)

    @property
    def label(self) -> str:
        return f"{self.model} ({self.readout}{f', {self.size} px' if self.size else ''})"

    def figures(self) -> dict[str, Any]:
        """Pooled over images. Shares are fractions, and None where nothing was counted."""
        shape, texture, trials = map(int, self.counts.sum(0))
        if self.answers is None:
            interval = bootstrap_interval(self.counts[:, 0], self.counts[:, 1])
        else:
            interval = wilson_interval(shape, texture)
        return {
            "format": FORMAT,
            "model": self.model,
            "readout": self.readout,
            "note": READOUT_NOTES.get(self.readout),
            "size": self.size,
            "precision": self.precision,
            "shape": shape,
            "texture": texture,
            "trials": trials,
            "shape_accuracy": shape / trials if trials else None,
            "texture_accuracy": texture / trials if trials else None,
            "shape_bias": shape_share(shape, texture),
            "interval": interval and list(interval),
            "categories": self._by_category(),
        }

    def _by_category(self) -> dict[str, float | None]:
        """The shape bias among the stimuli of each shape."""
        shapes = np.array([stimulus.shape for stimulus in self.stimuli])
        return {
            name: shape_share(*map(int, self.counts[shapes == name, :2].sum(0))) for name in sorted({*shapes.tolist()})
        }


class StimulusViews:
    """Stimuli, decoded once for any number of models. They are resized whole, and never cropped."""

    def __init__(self, stimuli: Sequence[Stimulus], size: int, batch_size: int) -> None:
        self.stimuli, self.size = stimuli, size
        whole = Preprocessing(size, crop=None, mean=(), std=())
        self.batches = list(whole.batches([stimulus.path for stimulus in stimuli], batch_size))
        named = {name for stimulus in stimuli for name in (stimulus.shape, stimulus.texture)}
        self.categories = sorted(CATEGORIES if named <= set(CATEGORIES) else named)
        """What an observer chooses from: all 16, even for a part of the published set."""

    def triplets(self, embeddings: Tensor) -> np.ndarray:
        _, *names = zip(*self.stimuli, strict=True)
        return count_triplets(embeddings, *names)

    @cached_property
    def has_triplets(self) -> bool:
        return bool(self.triplets(torch.ones(len(self.stimuli), 1)).any())


class Viewing:
    """One model before the stimuli. Its readouts share one pass."""

    def __init__(
        self, observer: Observer, views: StimulusViews, precision: str = "float32", quiet: bool = False
    ) -> None:
        self.observer, self.views, self.precision, self.quiet = observer, views, precision, quiet

    def score(self, readout: str = "auto") -> Score:
        readout = self._choose(readout)
        stimuli, categories = self.views.stimuli, self.views.categories
        about: dict[str, Any] = {
            "model": self.observer.name,
            "readout": readout,
            "size": self.views.size,
            "precision": self.precision,
        }
        if readout == "triplet":
            return Score(stimuli=stimuli, counts=self.views.triplets(self._outputs[1]), **about)
        (logits, features), classes, head = self._outputs, self._classes, self.observer.imagenet_head
        if readout == "imagenet_head" and head:
            logits, classes = head(features.to(head.weight)).detach().cpu(), synsets()
        chosen = decide(logits, list(_members(classes, categories).values()))
        return Score.of_answers(stimuli, [categories[index] for index in chosen], **about)

    def _choose(self, readout: str) -> str:
        """The readout that `auto` stands for. One that the model does not allow is refused, with the reason."""
        obstacles = {
            "direct": self._lacking(self._classes, "its head"),
            "imagenet_head": self._lacking(synsets(), "ImageNet")
            if self.observer.imagenet_head
            else "it keeps no original ImageNet classifier beside its own",
            "triplet": "" if self.views.has_triplets else "no image shares each of its two sources with another",
        }
        wanted = list(obstacles) if readout == "auto" else [readout]
        for name in wanted:
            if not obstacles[name]:
                return name
        reasons = "; ".join(f"no {name} readout, as {obstacles[name]}" for name in wanted)
        allowed = " or ".join(name for name, obstacle in obstacles.items() if not obstacle)
        raise UserError(f"{self.observer.name} has {reasons}" + (f". Use {allowed}" if allowed else ""))

    @cached_property
    def _classes(self) -> Sequence[str]:
        observer = self.observer
        width = self._outputs[0].shape[1]
        if observer.classes is None:
            return synsets() if width == 1000 else ()
        if len(observer.classes) != width:
            raise UserError(f"{observer.name} has {width} outputs, but {len(observer.classes)} classes are named")
        return observer.classes

    @cached_property
    def _outputs(self) -> tuple[Tensor, Tensor]:
        batches = self.views.batches
        return self.observer.run(batches if self.quiet else track(batches, self.observer.name), self.precision)

    def _lacking(self, classes: Sequence[str], owner: str) -> str:
        if not classes:
            return "its outputs are not ImageNet's 1,000, and --classes does not name them"
        missing = [name for name, members in _members(classes, self.views.categories).items() if not members]
        return f"{owner} has no class for {first_few(missing, 3)}" if missing else ""


def _members(classes: Sequence[str], categories: Sequence[str]) -> dict[str, list[int]]:
    """For each category, the outputs that stand for it: by its own name, or as ImageNet synsets."""
    by_synset = category_of_synset()
    meanings = [by_synset.get(name.lower(), name.lower()) for name in classes]
    return {category: [i for i, meaning in enumerate(meanings) if meaning == category] for category in categories}
