"""Three ways to read a network's answer to the stimuli."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sagnet_rp.analysis.metrics.shape_bias import decide
from sagnet_rp.analysis.metrics.triplets import count_triplets
from sagnet_rp.analysis.observer import Observer
from sagnet_rp.analysis.scores import Score
from sagnet_rp.data.cue_conflict import Stimulus
from sagnet_rp.data.imagenet16 import CATEGORIES, category_of_synset, synsets
from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.progress import track


class StimulusViews:
    """Stimuli, decoded once for any number of models. They are resized whole, and never cropped."""

    def __init__(self, stimuli: Sequence[Stimulus], size: int, batch_size: int) -> None:
        self.stimuli, self.size = stimuli, size
        whole = Preprocessing(size, crop=None, mean=(), std=())
        self.batches = list(whole.views([stimulus.path for stimulus in stimuli], batch_size))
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
    """One model before the stimuli. The readouts that start from its features share one pass."""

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
            return Score(stimuli=stimuli, counts=self.views.triplets(self._features), **about)
        if readout == "direct":
            logits, classes = self.observer.run(self.observer.logits, self._batches(), self.precision), self._classes
        else:
            logits, classes = self._imagenet_logits(), synsets()
        chosen = decide(logits, list(_members(classes, categories).values()))
        return Score.of_answers(stimuli, [categories[index] for index in chosen], **about)

    def _choose(self, readout: str) -> str:
        """The readout that `auto` stands for. One that the model does not allow is refused, with the reason."""
        obstacles = {
            "direct": self._lacking(self._classes, "its head"),
            "imagenet_head": self._lacking(synsets(), "ImageNet")
            if self.observer.imagenet_head
            else "it keeps no original ImageNet classifier beside its own",
            "triplet": "" if self.views.has_triplets else "no picture shares each of its two sources with another",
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
        width = observer.run(observer.logits, [self.views.batches[0][:1]], self.precision).shape[1]
        if observer.classes is None:
            return synsets() if width == 1000 else ()
        if len(observer.classes) != width:
            raise UserError(f"{observer.name} has {width} outputs, but {len(observer.classes)} classes are named")
        return observer.classes

    @cached_property
    def _features(self) -> Tensor:
        return self.observer.run(self.observer.embed, self._batches(), self.precision)

    def _batches(self) -> Iterable[Tensor]:
        return self.views.batches if self.quiet else track(self.views.batches, self.observer.name)

    def _lacking(self, classes: Sequence[str], owner: str) -> str:
        if not classes:
            return "its outputs are not ImageNet's 1,000, and --classes does not name them"
        missing = [name for name, members in _members(classes, self.views.categories).items() if not members]
        return f"{owner} has no class for {first_few(missing, 3)}" if missing else ""

    def _imagenet_logits(self) -> Tensor:
        features, head = self._features, self.observer.imagenet_head
        assert head is not None
        with torch.no_grad():
            return head(features.to(self.observer.device)).cpu()


def _members(classes: Sequence[str], categories: Sequence[str]) -> dict[str, list[int]]:
    """For each category, the outputs that stand for it: by its own name, or as ImageNet synsets."""
    by_synset = category_of_synset()
    meanings = [by_synset.get(name.lower(), name.lower()) for name in classes]
    return {category: [i for i, meaning in enumerate(meanings) if meaning == category] for category in categories}
