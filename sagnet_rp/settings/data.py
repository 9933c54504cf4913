"""Settings of the data pipeline."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from sagnet_rp.settings.augment import AugmentSettings
from sagnet_rp.settings.base import Settings, Several, UserPath


class DataSettings(Settings):
    """Which images to train on, and how to batch them."""

    root: UserPath | None = None
    """A folder of <domain>/<class>/ images in any known layout, or a CSV of path, label and domain."""
    name: Literal["demo", "pacs", "office_home", "imagenet16"] | None = None
    """The dataset to generate or download when no root is given. imagenet16 reads an ImageNet folder at root."""
    target: Several[str] = Field(default_factory=list)
    """Held-out domains. With none, and no sources named, the run trains on every domain."""
    sources: Several[str] = Field(default_factory=list)
    """Domains to train on; by default all but the targets. With sources and no target, the others are the targets."""
    split: Literal["auto", "random", "domainbed"] = "auto"
    """auto: the dataset's own split where it has one, else random. random: stratified. domainbed: its 20% holdout."""
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """Share of each source that a random split keeps for validation."""
    split_seed: NonNegativeInt = 0
    """Seed of a random split, or DomainBed's trial seed."""
    # Below 32 px a CNN strides over a 1 x 1 map, whose bf16 weight gradient on a CPU is garbage (torch 2.14).
    size: Annotated[int, Field(ge=32)] = 224
    """Side of the network's input, in pixels."""
    eval_crop: Annotated[float, Field(gt=0, le=1)] | None = 0.875
    """Evaluation resizes the shorter side to size / eval_crop and takes the centre; none resizes straight to size."""
    resize: Literal["bilinear", "own"] = "bilinear"
    """How evaluation interpolates: bilinearly, or in the way that the backbone's weights name as their own."""
    value_range: tuple[float, float] | None = None
    """The values that are black and white in pictures of more than 8 bits: 0 4095 for 12 bits. By default all 16."""
    broken: Literal["refuse", "tolerate", "skip"] = "refuse"
    """tolerate reads what there is of a picture that is cut short. skip leaves out all that cannot be read whole."""
    per_domain: PositiveInt = 32
    """Images from each source in a batch, on each device."""
    single_source_factor: PositiveInt = 3
    """With one source, a batch has this many times per_domain images."""
    balance_classes: bool = False
    """Draw a source's classes equally often."""
    augment: AugmentSettings = AugmentSettings()
    cache: Literal["auto", "disk", "none"] = "auto"
    """disk: decode once into a memory-mapped file. none: stream through workers. auto: disk up to cache_limit_gb."""
    cache_limit_gb: PositiveFloat = 32
    """The largest decoded cache that auto builds."""
    workers: NonNegativeInt = 4
    """Processes that decode images when streaming, at most one a core."""
