"""Settings of the data pipeline."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sagnet_rp.errors import UserError
from sagnet_rp.settings.augment import AugmentSettings
from sagnet_rp.settings.base import Settings, Several, UserPath

MAX_SIZE = 4096
MAX_BATCH_PIXELS = 500_000_000


class Columns(Settings):
    """What a dataset's CSV calls its columns."""

    path: str = "path"
    """The CSV's column of files, relative to the CSV."""
    label: str = "label"
    """The CSV's column of classes. A blank cell is a picture without a label."""
    domain: str = "domain"
    """The CSV's column of domains, such as sites or cameras."""
    split: str = "split"
    """The CSV's column of train, val or test, if it has one."""
    group: str = "group"
    """The CSV's column of groups, such as patients, that never span training and validation, if it has one."""


class DataSettings(Settings):
    """Which images to train on, and how to batch them."""

    root: UserPath | None = None
    """A folder of <domain>/<class>/ images in any known layout, or a CSV of path, label and domain."""
    name: Literal["demo", "pacs", "office_home", "imagenet16"] | None = None
    """The dataset to generate or download when no root is given. imagenet16 reads an ImageNet folder at root."""
    columns: Columns = Columns()
    target: Several[str] = Field(default_factory=list)
    """Held-out domains. With none, and no sources named, the run trains on every domain."""
    sources: Several[str] = Field(default_factory=list)
    """Domains to train on; by default all but the targets. With sources and no target, the others are the targets."""
    split: Literal["auto", "random", "stable", "domainbed"] = "auto"
    """auto: the dataset's own split where it has one, else random. random: stratified. stable: by a hash of each name,
    so that added pictures move no other. domainbed: its 20% holdout."""
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """Share of each source that a random split keeps for validation."""
    split_seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seed of a random split, or DomainBed's trial seed."""
    earlier: UserPath | None = None
    """When continuing from a run that has no split.json: its dataset as it was then, if that has since changed."""
    # Below 32 px a CNN strides over a 1 x 1 map, whose bf16 weight gradient on a CPU is garbage (torch 2.14).
    size: Annotated[int, Field(ge=32, le=MAX_SIZE)] = 224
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

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("value_range must be black and then white, the smaller first")
        if self.eval_crop and self.size / self.eval_crop > 2 * MAX_SIZE:
            raise ValueError(
                f"size / eval_crop is {self.size / self.eval_crop:.0f} px, and the limit is {2 * MAX_SIZE}"
            )
        self.check_batch(self.per_domain)
        return self

    def share(self, sources: int) -> int:
        """Images from each of this many sources in a batch."""
        return self.per_domain * (self.single_source_factor if sources == 1 else 1)

    def check_batch(self, images: int) -> None:
        if images * self.size**2 > MAX_BATCH_PIXELS:
            raise UserError(
                f"a batch of {images:,} pictures at {self.size} px is beyond the limit of {MAX_BATCH_PIXELS // 10**6} "
                "megapixels: lower data.per_domain or data.size, and make up for it with trainer.accumulate"
            )

    @property
    def dataset_key(self) -> tuple[object, ...]:
        """Equal for settings that open the same dataset."""
        return self.root, self.name, self.split, self.columns, self.broken, self.value_range
