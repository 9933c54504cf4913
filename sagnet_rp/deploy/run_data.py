"""The labelled pictures that a finished run is scored on."""

from dataclasses import dataclass

from sagnet_rp.data.dataset import Dataset, plain_name
from sagnet_rp.data.sides import read_sides
from sagnet_rp.data.sources import open_dataset
from sagnet_rp.data.splits import ByDomain, choose_domains, make_split
from sagnet_rp.settings.evaluate import EvaluationData
from sagnet_rp.training.adaptation.pictures import scored_targets
from sagnet_rp.training.run_folder import RunFolder, read_result


@dataclass(frozen=True)
class RunData:
    dataset: Dataset
    val: ByDomain
    target: ByDomain
    sources: list[str]
    """The domains that the run, or one that it continues, trained on, whether or not they are here."""
    is_own: bool | None
    """Whether these are the run's very pictures. None for the same names elsewhere, if the run stored no hash."""

    @property
    def name(self) -> str:
        return self.dataset.root.resolve().name


def has_local_data(folder: RunFolder) -> bool:
    """Whether opening the run's data is sure to download nothing."""
    data = folder.settings().data
    return data.root is not None or data.name == "demo"


def open_run_data(folder: RunFolder, asked: EvaluationData) -> RunData:
    """The run's own split; in other data, every domain but its sources is a target; or all of the asked domains."""
    stored, inputs = folder.settings().data, folder.inputs()
    settings = stored.model_copy(update={name: value for name, value in asked if value and name != "target"})
    dataset = open_dataset(settings)
    same_names = dataset.fingerprint == inputs["data"]
    result = read_result(folder.result) if folder.result.exists() else None
    sources = result.sources if result else choose_domains(dataset, settings)[0]

    is_own: bool | None = same_names and inputs.get("pictures", dataset.contents) == dataset.contents
    if is_own and "pictures" not in inputs and asked.root and asked.root.absolute() != stored.root:
        is_own = None

    sides = read_sides(folder.path)
    present = [domain for domain in sources if domain in dataset.by_domain]
    if asked.target or not present:
        dataset.require_domains(asked.target, "data.target")
        val, target = {}, {name: dataset.by_domain[name] for name in map(plain_name, asked.target or dataset.domains)}
        sources = [*sources, *(name for name, samples in target.items() if sides and sides.trained_on(samples))]
    else:
        domains = {} if same_names else {"sources": present, "target": []}
        split = make_split(dataset, settings.model_copy(update=domains), sides)
        val, target = split.val, split.target
    return RunData(dataset, val, scored_targets(target, result.adaptation if result else None), sources, is_own)
