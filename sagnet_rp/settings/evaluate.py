"""Settings of an evaluation."""

from typing import Literal

from pydantic import Field

from sagnet_rp.settings.base import Settings, Several, UserPath
from sagnet_rp.settings.data import Columns


class EvaluationData(Settings):
    root: UserPath | None = None
    """Where the data is, or other data with the run's classes; by default where it was."""
    target: Several[str] = Field(default_factory=list)
    """Score all images of these domains instead."""
    columns: Columns | None = None
    """What a CSV calls its columns; by default as in the run."""
    broken: Literal["refuse", "tolerate", "skip"] | None = None
    """What to do with pictures that cannot be read whole; by default as in the run."""


class EvaluateSettings(Settings):
    data: EvaluationData = EvaluationData()
