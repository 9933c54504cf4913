"""Settings of a training run."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from sagnet_rp.settings.adaptation import AdaptationSettings
from sagnet_rp.settings.base import Settings, Share, UserPath
from sagnet_rp.settings.classes import DEFINED_HERE
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.loading import Tree, flatten
from sagnet_rp.settings.model import ModelSettings
from sagnet_rp.settings.optimizer import Fraction, OptimizerSettings
from sagnet_rp.settings.plugins import AlgorithmSettings, LayerSettings
from sagnet_rp.settings.shape_bias import ShapeBiasLogSettings
from sagnet_rp.settings.sweep import SweepMarks

Metric = Literal["accuracy", "balanced_accuracy", "macro_f1", "worst_domain"]

EXECUTION = (
    "out",
    "data.root",
    "data.name",
    "data.columns",
    "data.earlier",
    "data.cache",
    "data.cache_limit_gb",
    "data.workers",
    "trainer.device",
    "trainer.precision",
    "trainer.compile",
    "trainer.save_every",
    "trainer.log_every",
    "shape_bias",
    "sweep.draws",
    "sweep.ranges",
)
"""Settings that say where and how a run executes. They may change on resuming, and never keep runs from pooling."""

SWEPT = ("seed", "data.target", "data.sources", "sweep")
"""Settings that a sweep gives each run itself."""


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
    """The run's name in tables; by default its config's name."""
    seed: NonNegativeInt = 0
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
    """Train with pictures from the target too; any of its settings turns it on."""
    shape_bias: ShapeBiasLogSettings | None = None
    """Log shape bias to TensorBoard; any of its settings turns it on."""
    sweep: SweepMarks = SweepMarks()

    def tree(self) -> Tree:
        """Plain values, as a config holds them."""
        return self.model_dump(mode="json", by_alias=True)

    def protocol(self) -> Tree:
        """The settings that decide the result, under their dotted names."""
        return {name: value for name, value in flatten(self.tree()).items() if not is_within(name, EXECUTION)}

    def needs_this_process(self) -> bool:
        """Whether a class was given that no other process can import, as a notebook's is."""
        return any(part.class_name in DEFINED_HERE for part in (self.algorithm, *self.layers.values()))


def is_within(name: str, groups: tuple[str, ...] | list[str]) -> bool:
    """Whether a dotted name is one of `groups`, or a member of one."""
    return any(name == group or name.startswith(f"{group}.") for group in groups)
