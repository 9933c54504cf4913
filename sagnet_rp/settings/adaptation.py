"""Settings of training with pictures from the target."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from sagnet_rp.settings.base import Settings, Several, Share


class AdaptationSettings(Settings):
    """In a path, {target} stands for the held-out domain's name, so that one config serves a sweep."""

    unlabelled: Several[str] = Field(default_factory=list)
    """Folders or files of pictures from the new site. Their folders' names are not read."""
    blank_labels: bool = True
    """Use the rows of the dataset's CSV whose label is blank."""
    labelled: str | None = None
    """A folder of CLASS/ pictures from the new site. None of them is scored."""
    target_share: Share = 0.0
    """For a benchmark: use this share of the target's pictures, without their labels."""
    shots: NonNegativeInt = 0
    """For a benchmark: use this many of the target's pictures of each class with their labels, and score the others."""
    per_batch: PositiveInt | None = None
    """Unlabelled pictures in a batch, and as many labelled ones; by default data.per_domain."""
    consistency: NonNegativeFloat = 0.01
    """Weight of the squared difference between the new pictures' probabilities with and without SR."""
    teacher: str | None = None
    """A finished run, whose probabilities become the unlabelled pictures' labels."""
    label_weight: NonNegativeFloat = 1.0
    """Weight of the loss on the teacher's and on the given labels, beside the sources' 1."""
