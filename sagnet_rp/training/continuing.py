"""What a run takes over when it starts from another run, or from an export."""

from pathlib import Path

from sagnet_rp.data.dataset import Dataset
from sagnet_rp.data.marks import Sides
from sagnet_rp.data.sides import earlier_sides
from sagnet_rp.models.locations import SELECTED
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.run_folder import RunFolder

EXPORTED = "model.safetensors"


def starting_file(settings: TrainSettings) -> Path | None:
    """The local file that the run starts from; of a run folder or an export, its model."""
    if settings.model.weights in ("pretrained", "random"):
        return None
    path = Path(settings.model.weights).expanduser()
    return next((file for file in (path, path / SELECTED, path / EXPORTED) if file.is_file()), None)


def sides_to_keep(settings: TrainSettings, dataset: Dataset, own: RunFolder) -> Sides | None:
    """Which pictures the earlier run trained and validated on. A run that began without them resumes without them."""
    file = starting_file(settings)
    if file is None or (own.record.exists() and "pictures" not in own.inputs()):
        return None
    if file.match(SELECTED):
        return earlier_sides(file.absolute().parents[1], dataset, settings.data)
    config = file.with_name("config.json")
    is_export = file.name == EXPORTED and config.is_file() and b"sagnet_rp_format" in config.read_bytes()
    return earlier_sides(file.absolute().parent, dataset, settings.data) if is_export else None
