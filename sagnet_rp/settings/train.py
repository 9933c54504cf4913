"""Settings of a training run."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from sagnet_rp.settings.analysis import ShapeBiasLogSettings
from sagnet_rp.settings.base import Seed, Settings, Several, Share, UserPath
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.loading import Tree, flatten
from sagnet_rp.settings.model import ModelSettings
from sagnet_rp.settings.plugins import DEFINED_HERE, AlgorithmSettings, AttachedSettings, LayerSettings, read_range

Fraction = Annotated[float, Field(ge=0, lt=1)]
CANDIDATES = ("auto/dinov2_views", "auto/dinov2_tuned", "custom_siglip2")
"""In the order in which they get a share of the time."""
MINUTES = 10
Metric = Literal["accuracy", "balanced_accuracy", "macro_f1", "worst_domain"]

EXECUTION = (
    "out",
    "data.root",
    "data.name",
    "data.columns",
    "data.earlier",
    "data.measured_range",
    "data.cache",
    "data.cache_limit_gb",
    "data.workers",
    "trainer.device",
    "trainer.precision",
    "trainer.compile",
    "trainer.loggers",
    "trainer.callbacks",
    "trainer.deterministic",
    "trainer.save_every",
    "trainer.log_every",
    "shape_bias",
    "sweep.draws",
    "sweep.ranges",
)
"""Settings that say where and how a run executes. They may change on resuming, and never keep runs from pooling."""

SWEPT = ("seed", "data.target", "data.sources", "sweep")
"""Settings that a sweep gives each run itself."""


class OptimizerSettings(Settings):
    name: Literal["sgd", "adamw", "adam"] = "sgd"
    """The optimizer. adam adds the weight decay to the gradient, as DomainBed does."""
    lr: PositiveFloat = 0.004
    """Peak learning rate."""
    classifier_lr_factor: PositiveFloat = 1.0
    """The classifiers, which start from nothing, learn this many times faster."""
    momentum: Fraction = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: NonNegativeFloat = 1e-4
    """Weight decay."""
    decay_norms: bool = True
    """Off, there is no weight decay on norm layers, biases, a ViT's tokens and its position embedding."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Each block of the backbone learns at this share of the next one's rate."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the learning rate rises."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """How the learning rate falls."""
    clip: PositiveFloat | None = None
    """Largest norm of the whole gradient, or none."""
    sam: NonNegativeFloat = 0.0
    """The radius of sharpness-aware minimisation, usually 0.05. It doubles a step's cost; 0 turns it off."""


class AdaptationSettings(Settings):
    """In a path, {target} stands for the held-out domain's name, so that one config serves a sweep."""

    unlabelled: Several[str] = Field(default_factory=list)
    """Folders or files of images from the new site. Their folders' names are not read."""
    blank_labels: bool = True
    """Use the rows of the dataset's CSV whose label is blank."""
    labelled: str | None = None
    """A folder of CLASS/ images from the new site, or a CSV of path and label. None of them is scored."""
    target_share: Share = 0.0
    """For a benchmark: use this share of the target's images, without their labels."""
    shots: NonNegativeInt = 0
    """For a benchmark: use this many of the target's images of each class with their labels, and score the others."""
    per_batch: PositiveInt | None = None
    """Unlabelled images in a batch, and as many labelled ones; by default data.per_domain."""
    consistency: NonNegativeFloat = 0.01
    """Weight of the squared difference between the new images' probabilities with and without SR."""
    teacher: str | None = None
    """A finished run, whose probabilities become the unlabelled images' labels."""
    label_weight: NonNegativeFloat = 1.0
    """Weight of the loss on the teacher's and on the given labels, beside the sources' 1."""


class SweepMarks(Settings):
    """The search that a config asks of `sweep`, and what `sweep` tells `report` about a run."""

    draws: NonNegativeInt = 0
    """Draws of a sweep's random search, of which draw 0 is the defaults. 0 is no search."""
    ranges: dict[str, Any] = Field(default_factory=dict)
    """What a search draws beside the algorithm's own ranges, by setting: log:LOW:HIGH, uniform:LOW:HIGH or a list."""
    grid: Several[str] = Field(default_factory=list)
    """Set by sweep: the settings among whose values the report chooses."""
    draw: NonNegativeInt | None = None
    """Set by sweep: which draw of the search this run is."""
    chosen_on: NonNegativeInt | None = None
    """Set by sweep: this run reuses the settings that won on that seed."""
    domains: Several[str] = Field(default_factory=list)
    """Set by sweep: all the domains of its table, where this run has only some of them."""
    tuning_for: Several[str] = Field(default_factory=list)
    """Set by sweep: this run holds out a source, to choose settings for these targets."""

    @field_validator("ranges")
    @classmethod
    def _check_ranges(cls, ranges: dict[str, Any]) -> dict[str, Any]:
        for given in flatten(ranges).values():
            if given != "none":
                read_range(given)
        return ranges


class TrainerSettings(Settings):
    max_steps: PositiveInt = 2000
    """Optimizer steps."""
    accumulate: PositiveInt = 1
    """Batches to a step."""
    val_every: PositiveInt = 200
    """Steps between validations; the last step is always validated."""
    save_every: PositiveInt = 200
    """Steps between the checkpoints that a run resumes from."""
    log_every: PositiveInt = 10
    """Steps between TensorBoard entries."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N, or the untested mps."""
    devices: PositiveInt = 1
    """GPUs, or CPU processes, on each machine. Each takes a whole batch."""
    nodes: PositiveInt = 1
    """Machines."""
    precision: Literal["auto", "bf16", "fp16", "float32"] = "auto"
    """auto is bf16 where the hardware has it natively, fp16 on an older GPU, and otherwise float32."""
    compile: bool = False
    """Use torch.compile."""
    deterministic: bool = False
    """On a GPU, take only kernels that give the same bits every time, so that resuming is exact. It is slower."""
    loggers: Several[AttachedSettings] = Field(default_factory=list)
    """Lightning loggers beside TensorBoard: each a module.Class, or a class with args. {run} is the run's folder."""
    callbacks: Several[AttachedSettings] = Field(default_factory=list)
    """Lightning callbacks, given in the same way."""


class AverageSettings(Settings):
    kind: Literal["none", "ema", "swa", "swad"] = "none"
    """Keep an average of the weights: exponential, equal, or equal over the valley of the validation loss."""
    decay: Fraction = 0.99
    """EMA's decay a step."""
    start: Share = 0.5
    """Share of the steps after which ema and swa begin. No earlier step is chosen."""
    norm_batches: PositiveInt = 20
    """Training batches from which the average's batch-norm statistics are taken."""
    converge: PositiveInt = 3
    """swad starts at the first validation whose loss is the lowest of this many, from itself on."""
    patience: PositiveInt = 6
    """swad stops at this many high validation losses in a row."""
    tolerance: NonNegativeFloat = 0.3
    """A loss is high this share above the mean of those that swad started with."""


class SelectionSettings(Settings):
    rule: Literal["source_validation", "last_step"] = "source_validation"
    """Which checkpoint becomes the run's model."""
    metric: Metric = "accuracy"
    """The validation score: a mean over the sources, or the worst source's accuracy."""


class TrainSettings(Settings):
    method: str = "sagnet"
    """The run's name in tables; by default its method's or its recipe's, with its add-ons."""
    seed: Seed = 0
    """Seed of the new weights, the batches and all noise."""
    out: UserPath | None = None
    """The run folder; by default runs/METHOD/TARGET/seedN."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    layers: dict[str, LayerSettings] = Field(default_factory=dict)
    """Extra layers by name, each set as --layers.NAME.class, .strides and .args.KEY."""
    algorithm: AlgorithmSettings = AlgorithmSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    trainer: TrainerSettings = TrainerSettings()
    average: AverageSettings = AverageSettings()
    selection: SelectionSettings = SelectionSettings()
    adaptation: AdaptationSettings | None = None
    """Train with images from the target too; any of its settings turns it on."""
    shape_bias: ShapeBiasLogSettings | None = None
    """Log shape bias to TensorBoard; any of its settings turns it on."""
    sweep: SweepMarks = SweepMarks()

    def tree(self) -> Tree:
        """Return the settings as plain values, as a config holds them."""
        return self.model_dump(mode="json", by_alias=True)

    def protocol(self) -> Tree:
        """Return the settings that decide the result, under their dotted names."""
        unused = [*EXECUTION]
        if self.model.tuning != "lora":
            unused.append("model.lora")
        if self.model.is_frozen:
            unused.append("data.augment")
        protocol = {name: value for name, value in flatten(self.tree()).items() if not is_within(name, unused)}
        if self.data.value_range == self.data.measured_range:  # the user asked for none
            protocol["data.value_range"] = None
        return protocol

    @property
    def processes(self) -> int:
        return self.trainer.devices * self.trainer.nodes

    @property
    def takes_steps(self) -> bool:
        """Whether an optimizer runs. A plain probe is solved for instead."""
        extras = self.layers, self.optimizer.sam, self.model.label_smoothing, self.average.kind != "none"
        return not self.model.is_frozen or self.algorithm.class_name != "erm" or any(extras)

    def needs_this_process(self) -> bool:
        """Whether a class was given that no other process can import, as a notebook's is."""
        parts = self.algorithm, *self.layers.values(), *self.trainer.loggers, *self.trainer.callbacks
        return any(part.class_name in DEFINED_HERE for part in parts)


def is_within(name: str, groups: tuple[str, ...] | list[str]) -> bool:
    """Whether a dotted name is one of `groups`, or a member of one."""
    return any(name == group or name.startswith(f"{group}.") for group in groups)
