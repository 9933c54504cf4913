"""A stage: the one shape of every step that makes or changes a model."""

from collections.abc import Sequence
from typing import Any, ClassVar

from sagnet_rp.datasets.splits import Split
from sagnet_rp.errors import UserError
from sagnet_rp.models.classifier import Classifier


class Stage:
    """A step from a model to a model: `stage(model, split)` returns the new model and a record of what was done.

    The split holds only the `parts` that the stage declares, and never the targets' labels. A stage that declares
    `unlabelled` gets the target's images, and its row in a table is marked as having seen them.
    """

    parts: ClassVar[tuple[str, ...]] = ()
    """Any of `train` and `val`, which are samples by source, and `unlabelled` and `labelled`, which are lists."""

    def start(self, parents: Sequence[Classifier]) -> Classifier:
        """Return the model to begin with. A stage that combines several runs overrides this."""
        if len(parents) > 1:
            raise UserError(f"{type(self).__name__} takes one run, and was given {len(parents)}")
        return parents[0]

    def __call__(self, model: Classifier, split: Split) -> tuple[Classifier, Any]:
        """Return the model, which may be the given one, and a dataclass or a dict of plain values."""
        raise NotImplementedError
