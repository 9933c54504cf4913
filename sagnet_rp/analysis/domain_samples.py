"""Equal samples of several domains, with equal numbers of each class, so that only the style tells them apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sagnet_rp.data.dataset import Sample, canonical, plain_name
from sagnet_rp.data.images import find_images
from sagnet_rp.errors import UserError
from sagnet_rp.settings.domain_gap import ProbeSettings


@dataclass(frozen=True)
class DomainSample:
    paths: dict[str, list[str]]
    """The same number for every domain."""
    classes: list[str]
    """The classes that were matched across domains; empty where classes were not used."""

    @property
    def count(self) -> int:
        return len(next(iter(self.paths.values())))


def read_folders(folders: Sequence[Path]) -> dict[str, list[Sample]]:
    """Each folder as a domain. Subfolders count as classes only if every folder has the same ones."""
    for position, folder in enumerate(folders):
        if not folder.is_dir():
            raise UserError(f"{folder}: no such folder")
        if any(folder.samefile(other) for other in folders[:position]):
            raise UserError(f"{folder} is given twice")
    names = [folder.absolute().name for folder in folders]
    names = names if len(set(names)) == len(names) else [str(folder) for folder in folders]
    domains = {
        name: [
            Sample(str(path), name, canonical(path.parent.relative_to(folder).as_posix()), str(path))
            for path in find_images(folder)
        ]
        for name, folder in zip(map(plain_name, names), folders, strict=True)
    }
    if len({frozenset(sample.label for sample in samples) for samples in domains.values()}) > 1:
        return {name: [sample._replace(label=".") for sample in samples] for name, samples in domains.items()}
    return domains


def sample_domains(domains: Mapping[str, Sequence[Sample]], settings: ProbeSettings) -> DomainSample:
    """Takes from each class in turn, for as long as every domain has another picture of it.

    Domains with too few pictures of common classes to fill the folds are sampled without regard to class.
    """
    for name, samples in domains.items():
        if len(samples) < settings.folds:
            raise UserError(f"{name} has {len(samples)} pictures, too few for {settings.folds} folds")
    generator = np.random.default_rng(settings.seed)
    shuffled = {name: [samples[i] for i in generator.permutation(len(samples))] for name, samples in domains.items()}
    pools: dict[str, dict[str, list[str]]] = defaultdict(lambda: {name: [] for name in domains})
    for name, samples in shuffled.items():
        for sample in samples:
            pools[sample.label][name].append(sample.path)

    turns = [(turn, label) for label, pool in pools.items() for turn in range(min(map(len, pool.values())))]
    turns = sorted(turns, key=lambda entry: entry[0])[: settings.images]
    if len(pools) == 1 or len(turns) < settings.folds:
        count = min(settings.images, *map(len, domains.values()))
        return DomainSample({name: [sample.path for sample in shuffled[name][:count]] for name in domains}, [])
    paths = {name: [pools[label][name][turn] for turn, label in turns] for name in domains}
    return DomainSample(paths, sorted({label for _, label in turns}))
