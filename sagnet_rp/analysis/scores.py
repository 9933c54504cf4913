"""What one observer did with the stimuli, and the figures that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sagnet_rp.analysis.metrics.shape_bias import bootstrap_interval, shape_share, wilson_interval
from sagnet_rp.data.cue_conflict import Stimulus
from sagnet_rp.settings.shape_bias import READOUT_NOTES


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
            "format": 1,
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
