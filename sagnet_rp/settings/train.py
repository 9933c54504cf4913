"""Settings of a training run."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sagnet_rp.settings.base import Settings, Several, Share, UserPath
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.loading import Tree, flatten
from sagnet_rp.settings.model import ModelSettings
from sagnet_rp.settings.plugins import LayerSettings
from sagnet_rp.settings.shape_bias import ShapeBiasLogSettings

Metric = Literal["accuracy", "balanced_accuracy", "macro_f1", "worst_domain"]
Fraction = Annotated[float, Field(ge=0, lt=1)]

EXECUTION = (
    "out",
    "data.root",
    "data.name",
    "data.cache",
    "data.cache_limit_gb",
    "data.workers",
    "trainer.device",
    "trainer.precision",
    "trainer.compile",
    "trainer.save_every",
    "trainer.log_every",
    "shape_bias",
)
"""Settings that say where and how a run executes. They may change on resuming, and never keep runs from pooling."""

SWEPT = ("seed", "data.target", "data.sources", "sweep.grid", "sweep.tuning_for")
"""Settings that a sweep gives each run itself."""


class OptimizerSettings(Settings):
    name: Literal["sgd", "adamw"] = "sgd"
    """The optimizer."""
    lr: PositiveFloat = 0.004
    """Peak learning rate."""
    classifier_lr_factor: PositiveFloat = 1.0
    """The classifiers, which start from nothing, learn this many times faster."""
    momentum: Fraction = 0.9
    """SGD's momentum, or AdamW's first beta."""
    weight_decay: NonNegativeFloat = 1e-4
    """Weight decay."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the learning rate rises."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """How the learning rate falls."""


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
    """auto, cpu, cuda or cuda:N."""
    devices: PositiveInt = 1
    """GPUs, or CPU processes, on each machine. Each takes a whole batch."""
    nodes: PositiveInt = 1
    """Machines."""
    precision: Literal["auto", "bf16", "float32"] = "auto"
    """auto is bf16 where the hardware has it natively."""
    compile: bool = False
    """Use torch.compile."""


class AverageSettings(Settings):
    kind: Literal["none", "ema", "swa"] = "none"
    """Validate and keep a running average of the weights: exponential, or equal."""
    decay: Fraction = 0.99
    """EMA's decay a step."""
    start: Share = 0.5
    """Share of the steps after which averaging begins."""
    norm_batches: PositiveInt = 20
    """Training batches from which the average's batch-norm statistics are taken."""


class SelectionSettings(Settings):
    rule: Literal["source_validation", "last_step"] = "source_validation"
    """Which checkpoint becomes the run's model."""
    metric: Metric = "accuracy"
    """The validation score: a mean over the sources, or the worst source's accuracy."""


class SweepMarks(Settings):
    """What `sweep` tells `report` about a run."""

    grid: Several[str] = Field(default_factory=list)
    """The settings among whose values the report chooses."""
    tuning_for: Several[str] = Field(default_factory=list)
    """This run holds out a source, to choose settings for these targets."""


class TrainSettings(Settings):
    method: str = "sagnet"
    """The run's name in tables; by default its config's name."""
    seed: NonNegativeInt = 0
    """Seed of the new weights, the batches and all noise."""
    out: UserPath | None = None
    """The run folder; by default runs/METHOD/TARGET/seedN."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    layers: dict[str, LayerSettings] = Field(default_factory=dict)
    """Extra layers by name, each set as --layers.NAME.class, .strides and .args.KEY."""
    optimizer: OptimizerSettings = OptimizerSettings()
    trainer: TrainerSettings = TrainerSettings()
    average: AverageSettings = AverageSettings()
    selection: SelectionSettings = SelectionSettings()
    shape_bias: ShapeBiasLogSettings | None = None
    """Log shape bias to TensorBoard; any of its settings turns it on."""
    sweep: SweepMarks = SweepMarks()

    def tree(self) -> Tree:
        """Plain values, as a config holds them."""
        return self.model_dump(mode="json", by_alias=True)

    def protocol(self) -> Tree:
        """The settings that decide the result, under their dotted names."""
        return {name: value for name, value in flatten(self.tree()).items() if not is_within(name, EXECUTION)}


def is_within(name: str, groups: tuple[str, ...] | list[str]) -> bool:
    """Whether a dotted name is one of `groups`, or a member of one."""
    return any(name == group or name.startswith(f"{group}.") for group in groups)
