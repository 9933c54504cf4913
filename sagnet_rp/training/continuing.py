"""What a run takes over when it starts from another run, or from an export."""

from sagnet_rp.data.dataset import Dataset
from sagnet_rp.data.marks import Sides
from sagnet_rp.data.sides import earlier_sides
from sagnet_rp.models.locations import EXPORTED, SELECTED, weights_file
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.run_folder import RunFolder


def sides_to_keep(settings: TrainSettings, dataset: Dataset, own: RunFolder) -> Sides | None:
    """Which pictures the earlier run trained and validated on. A run that began without them resumes without them."""
    file = weights_file(settings.model.weights)
    if file is None or (own.record.exists() and "pictures" not in own.inputs()):
        return None
    if file.match(SELECTED):
        return earlier_sides(file.absolute().parents[1], dataset, settings.data)
    config = file.with_name("config.json")
    is_export = file.name == EXPORTED and config.is_file() and b"sagnet_rp_format" in config.read_bytes()
    return earlier_sides(file.absolute().parent, dataset, settings.data) if is_export else None
