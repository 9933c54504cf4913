"""Settings of the data: which images, and their augmentation."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sagnet_rp.errors import UserError
from sagnet_rp.settings.base import Settings, Several, Share, UserPath
from sagnet_rp.settings.rp import TrainingRP

Benchmark = Literal["demo", "pacs", "office_home", "office_31", "vlcs", "terra_incognita", "domain_net", "imagenet16"]
MAX_SIZE = 4096
MAX_BATCH_PIXELS = 500_000_000


def check_batch(images: int, side: int, advice: str) -> None:
    if images * side**2 > MAX_BATCH_PIXELS:
        limit = f"the limit of {MAX_BATCH_PIXELS // 10**6} megapixels"
        raise UserError(f"a batch of {images:,} images at {side} px is beyond {limit}: {advice}")


class StylizerSettings(Settings):
    """The style transfer behind `data.augment.stylized`."""

    method: Literal["adain", "efdm"] = "adain"
    """What counts as style. adain: the features' means and deviations. efdm: their whole distribution."""
    rp: TrainingRP = None
    """Match between random projections, with a fresh matrix for each batch: a preset's name, or none."""
    strength: Share = 1.0
    """0 rebuilds the image, and 1 is the full style."""
    encoder: UserPath | None = None
    """vgg_normalised.pth. By default it is downloaded."""
    decoder: UserPath | None = None
    """A decoder's file or run. By default AdaIN's public one is downloaded."""


class AugmentSettings(Settings):
    """Training augmentation, in the order of application. Zero turns one off."""

    crop_scale: tuple[Share, Share] = (0.5, 1.0)
    """Range of the share of an image's area that the random crop keeps; 1 1 keeps the whole image."""
    crop_ratio: tuple[PositiveFloat, PositiveFloat] = (3 / 4, 4 / 3)
    """Range of the crop's width over its height."""
    crop_ratio_of: Literal["input", "file"] = "input"
    """Where evaluation squashes the whole image: measure that ratio after the squashing, or as DomainBed does."""
    flip: Share = 0.0
    """Probability of a horizontal flip."""
    brightness: NonNegativeFloat = 0.4
    """Colour jitter: brightness is scaled by 1 +- this."""
    contrast: NonNegativeFloat = 0.4
    """Colour jitter: contrast is scaled by 1 +- this."""
    saturation: NonNegativeFloat = 0.4
    """Colour jitter: saturation is scaled by 1 +- this."""
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.4
    """Colour jitter: hue turns by +- this share of the circle."""
    grayscale: Share = 0.0
    """Probability of dropping colour."""
    solarize: Share = 0.0
    """Probability of inverting the bright half of the values."""
    invert: Share = 0.0
    """Probability of the negative image."""
    posterize: Share = 0.0
    """Probability of keeping only 1 to 3 bits a channel."""
    stylized: Share = 0.0
    """Share of the images that are repainted in the style of another image of the batch."""
    stylizer: StylizerSettings = StylizerSettings()
    fourier: Share = 0.0
    """Share of the images whose Fourier amplitudes are blended with those of another image of the batch."""
    trivial: Share = 0.0
    """Share of the images that get one of TrivialAugment's 14 operations, at a random strength."""
    randconv: Share = 0.0
    """Share of the images that are blended with a random convolution of themselves (RandConv)."""
    start_size: Annotated[int, Field(ge=32)] | None = None
    """Train on images of this side at first, growing in steps of 32 pixels to data.size."""
    full_size_from: Share = 0.5
    """With start_size, the share of the run after which images have their full size."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, (low, high) in {"crop_scale": self.crop_scale, "crop_ratio": self.crop_ratio}.items():
            if not 0 < low <= high:
                raise ValueError(f"{name} must be two positive numbers, the smaller first; got {low} {high}")
        return self


class Columns(Settings):
    """What a dataset's CSV calls its columns."""

    path: str = "path"
    """The CSV's column of files or ids, relative to the CSV; or a template over columns, such as train/{id}.png."""
    label: str = "label"
    """The CSV's column of classes. A blank cell is an image without a label."""
    domain: str = "domain"
    """The CSV's column of domains, such as sites or cameras, if it has one."""
    split: str = "split"
    """The CSV's column of train, val and test, or of 0, 1 and 2, if it has one."""
    group: str = "group"
    """The CSV's column of groups, such as patients, that never span training and validation, if it has one."""


class DataSettings(Settings):
    """Which images to train on, and how to batch them."""

    root: UserPath | None = None
    """A folder of <domain>/<class>/ images in any known layout, or a CSV of path, label and domain."""
    name: Benchmark | None = None
    """A benchmark. The first three are generated or downloaded when no root is given."""
    classes: Several[str] = Field(default_factory=list)
    """The class names of a zero_shot run that has no data."""
    columns: Columns = Columns()
    target: Several[str] = Field(default_factory=list)
    """Held-out domains. With none, and no sources named, the run trains on every domain."""
    sources: Several[str] = Field(default_factory=list)
    """Domains to train on; by default all but the targets. With sources and no target, the others are the targets."""
    split: Literal["auto", "random", "stable", "domainbed"] = "auto"
    """auto: the dataset's own split where it has one, else random. random: stratified. stable: by a hash of each name,
    so that added images move no other. domainbed: its 20% holdout."""
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """Share of each source that a random split keeps for validation."""
    split_seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seed of a random split, or DomainBed's trial seed."""
    earlier: UserPath | None = None
    """When starting from a run that did not record its images: its dataset as it was, if that has since changed."""
    # Below 32 px a CNN strides over a 1 x 1 map, whose bf16 weight gradient on a CPU is garbage (torch 2.14).
    size: Annotated[int, Field(ge=32, le=MAX_SIZE)] = 224
    """Side of the network's input, in pixels."""
    eval_crop: Annotated[float, Field(gt=0, le=1)] | None = 0.875
    """Evaluation resizes the shorter side to size / eval_crop and takes the centre; none resizes straight to size."""
    resize: Literal["bilinear", "own"] = "own"
    """How evaluation interpolates: bilinearly, or in the way that the backbone's weights name as their own."""
    value_range: tuple[float, float] | None = None
    """The values that are black and white in images of more than 8 bits: 0 4095 for 12 bits. By default as many bits
    as the training images fill."""
    measured_range: tuple[float, float] | None = None
    """Set by train: the value_range that it took from the training images."""
    broken: Literal["refuse", "tolerate", "skip"] = "refuse"
    """tolerate reads what there is of an image that is cut short. skip leaves out all that cannot be read whole."""
    per_domain: PositiveInt = 32
    """Images from each source in a batch, on each device."""
    single_source_factor: PositiveInt = 3
    """With one source, a batch has this many times per_domain images."""
    balance_classes: bool = False
    """Draw a source's classes equally often."""
    symmetry: Literal["none", "mirror", "all"] = "none"
    """What leaves an image's class as it is: nothing, swapping left and right, or any turn and mirroring too."""
    zoom: tuple[PositiveFloat, PositiveFloat] = (1, 1)
    """Range of the side of the window that training and the views see, over the image's: 0.45 1.5 varies it widely."""
    views: Annotated[int, Field(ge=1, le=32)] = 1
    """The model averages this many turned and zoomed views of an image, and a probe learns from each."""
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
        if self.zoom[0] > self.zoom[1]:
            raise ValueError("zoom must be two numbers, the smaller first")
        if self.views > 1 and self.symmetry == "none" and self.zoom[0] == self.zoom[1]:
            raise ValueError("views would all be the same: set data.symmetry or data.zoom")
        self.check_batch(self.per_domain)
        return self

    def share(self, sources: int) -> int:
        """Return how many images each of this many sources has in a batch."""
        return self.per_domain * (self.single_source_factor if sources == 1 else 1)

    @property
    def augmentation(self) -> AugmentSettings:
        """With the flips that the symmetry allows."""
        return self.augment if self.symmetry == "none" else self.augment.model_copy(update={"flip": 0.5})

    @property
    def squashes(self) -> bool:
        """Whether training crops from the image as evaluation squashes it."""
        return self.eval_crop is None and self.augment.crop_ratio_of == "input"

    def check_batch(self, images: int) -> None:
        check_batch(images, self.size, "lower data.per_domain or data.size, and make up for it with trainer.accumulate")

    @property
    def dataset_key(self) -> tuple[object, ...]:
        """Equal for settings that open the same dataset."""
        return self.root, self.name, self.split, self.columns, self.broken, self.value_range, *self.classes


class EvaluationData(Settings):
    root: UserPath | None = None
    """Where the data is, or other data with the run's classes; by default where it was."""
    target: Several[str] = Field(default_factory=list)
    """Score all images of these domains instead."""
    columns: Columns | None = None
    """What a CSV calls its columns; by default as in the run."""
    broken: Literal["refuse", "tolerate", "skip"] | None = None
    """What to do with images that cannot be read whole; by default as in the run."""


class EvaluateSettings(Settings):
    data: EvaluationData = EvaluationData()
