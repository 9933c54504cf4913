"""The proxy A-distance (Ben-David et al. 2007): how well a linear classifier tells two domains apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import LinearSVC
from torch import nn

from sagnet_rp import hardware
from sagnet_rp.analysis.observer import TIMM, Observer, check_model, observe, open_model
from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.dataset import Sample, plain_name
from sagnet_rp.errors import UserError
from sagnet_rp.files.figures import new_figure, plain, save_figure
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.progress import track
from sagnet_rp.files.text import canonical
from sagnet_rp.files.walk import find_images
from sagnet_rp.files.writing import write_csv, write_json
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.analysis import DomainGapSettings, GapSettings
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.loading import validate

FORMULA = "2(1 - 2e)"
PLOT = "domain-gap.png"
Features = dict[str, np.ndarray]


@dataclass(frozen=True)
class DomainSample:
    paths: dict[str, list[str]]
    """The same number for every domain."""
    classes: list[str]
    """The classes that were matched across domains; empty where classes were not used."""
    labels: dict[str, str]
    """By path."""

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


def sample_domains(domains: Mapping[str, Sequence[Sample]], settings: GapSettings) -> DomainSample:
    """Takes from each class in turn, for as long as every domain has another image of it.

    Domains with too few images of common classes to fill the folds are sampled without regard to class.
    """
    for name, samples in domains.items():
        if len(samples) < settings.folds:
            raise UserError(f"{name} has {len(samples)} images, too few for {settings.folds} folds")
    generator = np.random.default_rng(settings.seed)
    shuffled = {name: [samples[i] for i in generator.permutation(len(samples))] for name, samples in domains.items()}
    pools: dict[str, dict[str, list[str]]] = defaultdict(lambda: {name: [] for name in domains})
    for name, samples in shuffled.items():
        for sample in samples:
            pools[sample.label][name].append(sample.path)

    labels = {sample.path: sample.label for samples in domains.values() for sample in samples}
    turns = [(turn, label) for label, pool in pools.items() for turn in range(min(map(len, pool.values())))]
    turns = sorted(turns, key=lambda entry: entry[0])[: settings.images]
    if len(pools) == 1 or len(turns) < settings.folds:
        count = min(settings.images, *map(len, domains.values()))
        return DomainSample({name: [sample.path for sample in shuffled[name][:count]] for name in domains}, [], labels)
    paths = {name: [pools[label][name][turn] for turn, label in turns] for name in domains}
    return DomainSample(paths, sorted({label for _, label in turns}), labels)


def domain_error(first: np.ndarray, second: np.ndarray, folds: int = 5, c: float = 0.01, seed: int = 0) -> float:
    """e, the held-out error of a linear SVM between features `(N, D)` and `(M, D)`.

    The larger set is sampled down to the smaller, so that chance is 1/2. Features are standardised within each
    training fold, so that their scale, which differs between models, does not act as a penalty.
    """
    count, generator = min(len(first), len(second)), np.random.default_rng(seed)
    features = np.concatenate([generator.permutation(side)[:count] for side in (first, second)], dtype=np.float64)
    domains = np.repeat([0, 1], count)
    svm = make_pipeline(StandardScaler(), LinearSVC(C=c, dual=False))
    guesses = cross_val_predict(svm, features, domains, cv=StratifiedKFold(folds))
    return float((guesses != domains).mean())


def a_distance(error: float) -> float:
    """2(1 - 2e): 0 at chance, and 2 for domains that never mix."""
    return 2 * (1 - 2 * error)


def domain_gap(
    model: nn.Module,
    *folders: Path | str,
    size: int | None = None,
    images: int = 500,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    batch_size: int = 16,
) -> dict[str, Any]:
    """The figures of `sagnet-rp domain-gap` for any module, which stays on its device and is left as it was.

    One folder is a dataset, whose domains are compared. Several are compared with each other.
    """
    source = {"data": {"root": folders[0]}} if len(folders) == 1 else {"folders": list(folders)}
    settings = validate(DomainGapSettings, {**source, "size": size, "images": images, "batch_size": batch_size})
    sample = sample_domains(_domains(settings, runs=[]), settings)
    observer = observe(model, mean=mean, std=std)
    observer = replace(
        observer, preprocessing=replace(observer.preprocessing, size=size or observer.preprocessing.size)
    )
    return _figures(observer, sample, embed_domains(observer, sample, batch_size, "float32"), settings, "float32")


def compare_domain_gap(models: Sequence[str], settings: DomainGapSettings) -> list[dict[str, Any]]:
    """Measure each MODEL on one sample of images, and write the figures and the image to `settings.out`."""
    for model in models:
        check_model(model)
    device = hardware.pick_device(settings.device)
    precision = hardware.pick_precision(settings.precision, device)
    sample = sample_domains(_domains(settings, [model for model in models if not model.startswith(TIMM)]), settings)
    settings.out.mkdir(parents=True, exist_ok=True)
    observers = [open_model(model, hardware.pick_device("cpu")) for model in models]
    sizes = {observer.preprocessing.size for observer in observers}
    size = settings.size or (min(sizes) if len(sizes) == 1 else 224)

    results, panels = [], []
    for observer in observers:
        observer = observer.sized(size)
        observer.module.to(device)
        features = embed_domains(observer, sample, settings.batch_size, precision)
        observer.module.cpu()
        results.append(_figures(observer, sample, features, settings, precision))
        distances = {(pair["first"], pair["second"]): pair["a_distance"] for pair in results[-1]["pairs"]}
        panels.append(GapPanel(f"{observer.name} ({size} px)", distances, _flatten(features, settings)))
    _write_embedding(panels, sample, settings)
    write_json(settings.out / "domain-gap.json", results)
    save_figure(
        plot_domain_gap(panels, FORMULA, {"pca": "PCA", "tsne": "t-SNE"}[settings.projection]), settings.out / PLOT
    )
    return results


def _write_embedding(panels: Sequence["GapPanel"], sample: DomainSample, settings: DomainGapSettings) -> None:
    """Each model's two coordinates of every image, as a CSV, and as a figure by class and by domain."""
    places = [(path, name, sample.labels[path]) for name, paths in sample.paths.items() for path in paths]
    figure, rows, labels = new_figure(11, 4 * len(panels)), [], np.array([label for *_, label in places])
    for panel, row in zip(panels, figure.subfigures(len(panels), squeeze=False)[:, 0], strict=True):
        points = np.concatenate([*panel.points.values()])
        rows += [[panel.title, *place, *point] for place, point in zip(places, points.tolist(), strict=True)]
        row.suptitle(plain(panel.title))
        by_class = {name: points[labels == name] for name in sorted({*labels.tolist()})}
        for axes, (title, groups) in zip(
            row.subplots(1, 2), {"class": by_class, "domain": panel.points}.items(), strict=True
        ):
            _scatter(axes, groups)
            axes.set_title(f"By {title}", fontsize=10)
    write_csv(settings.out / f"{settings.projection}.csv", ["model", "path", "domain", "label", "x", "y"], rows)
    save_figure(figure, settings.out / f"{settings.projection}.{settings.figure}")


def embed_domains(observer: Observer, sample: DomainSample, batch_size: int, precision: str) -> Features:
    """Penultimate features `(N, D)` of each domain, under the model's evaluation preprocessing."""
    paths = [path for paths in sample.paths.values() for path in paths]
    batches = -(-len(paths) // observer.preprocessing.at_once(batch_size))
    views = track(observer.preprocessing.batches(paths, batch_size), observer.name, batches)
    features = observer.run(views, precision)[1].numpy()
    return dict(zip(sample.paths, np.split(features, len(sample.paths)), strict=True))


def measure_pair(first: np.ndarray, second: np.ndarray, settings: GapSettings) -> dict[str, float]:
    error = domain_error(first, second, settings.folds, settings.svm_c, settings.seed)
    return {"error": error, "a_distance": a_distance(error)}


def measure_pairs(features: Features, settings: GapSettings) -> list[dict[str, Any]]:
    return [
        {"first": first, "second": second, **measure_pair(features[first], features[second], settings)}
        for first, second in combinations(features, 2)
    ]


def _figures(
    observer: Observer, sample: DomainSample, features: Features, settings: GapSettings, precision: str
) -> dict[str, Any]:
    pairs = measure_pairs(features, settings)
    return {
        "format": FORMAT,
        "model": observer.name,
        "size": observer.preprocessing.size,
        "precision": precision,
        "formula": FORMULA,
        "images": sample.count,
        "matched_classes": sample.classes,
        **settings.model_dump(include={"folds", "svm_c", "seed"}),
        "a_distance": fmean(pair["a_distance"] for pair in pairs),
        "pairs": pairs,
    }


def _domains(settings: DomainGapSettings, runs: Sequence[str]) -> Mapping[str, Sequence[Sample]]:
    if settings.folders:
        return read_folders(settings.folders)
    source = settings.data.model_dump(exclude_defaults=True)
    if not (settings.data.root or settings.data.name):
        if not runs:
            raise UserError("no images to compare: give --data.root, or two --folders")
        own = RunFolder(Path(runs[0]).expanduser()).settings().data
        source = own.model_dump(include={"root", "name", "columns", "broken", "value_range"}) | source
    dataset = open_dataset(DataSettings(**source, split="random"))  # every image counts, in a split list or not
    if len(dataset.domains) < 2:
        raise UserError(f"{dataset.root} has one domain, and a gap takes two: compare --folders instead")
    return dataset.by_domain


def _flatten(features: Features, settings: DomainGapSettings) -> Features:
    """Two coordinates for each image, from features standardised as the SVM sees them."""
    table = scale(np.concatenate(list(features.values()), dtype=np.float64))
    if settings.projection == "tsne":
        points = TSNE(perplexity=min(30, len(table) / 4), random_state=settings.seed).fit_transform(table)
    else:
        points = PCA(2, random_state=settings.seed).fit_transform(table)
    return dict(zip(features, np.split(points, len(features)), strict=True))


class GapPanel(NamedTuple):
    title: str
    distances: Mapping[tuple[str, str], float]
    points: Mapping[str, np.ndarray]
    """`(N, 2)` for each domain."""


def plot_domain_gap(panels: Sequence[GapPanel], formula: str, projection: str) -> Figure:
    side = max(3.8, 0.55 * len(panels[0].points))
    figure = new_figure(2 * side + 2.6, side * len(panels))
    for panel, row in zip(panels, figure.subfigures(len(panels), squeeze=False)[:, 0], strict=True):
        row.suptitle(plain(panel.title))
        distances_axes, scatter = row.subplots(1, 2)
        _heat_map(distances_axes, panel, formula)
        _scatter(scatter, panel.points)
        scatter.set_title(f"Features by domain ({projection})", fontsize=10)
    return figure


def _heat_map(axes: Axes, panel: GapPanel, formula: str) -> None:
    domains = list(panel.points)
    table = np.full((len(domains),) * 2, np.nan)
    for (first, second), distance in panel.distances.items():
        i, j = domains.index(first), domains.index(second)
        table[i, j] = table[j, i] = distance
        for x, y in ((i, j), (j, i)):
            axes.text(x, y, f"{distance:.2f}", ha="center", va="center", color="black" if distance > 1.2 else "white")
    axes.figure.colorbar(axes.imshow(table, vmin=0, vmax=2, cmap="viridis"), ax=axes, shrink=0.8)
    axes.set_xticks(range(len(domains)), map(plain, domains), rotation=30, ha="right")
    axes.set_yticks(range(len(domains)), map(plain, domains))
    axes.set_title(f"Proxy A-distance, {formula}", fontsize=10)


def _scatter(axes: Axes, points: Mapping[str, np.ndarray]) -> None:
    palette = colormaps["tab10" if len(points) <= 10 else "tab20"]
    colours = palette(np.arange(len(points)) % palette.N)
    table = np.concatenate(list(points.values()))
    owners = np.repeat(range(len(points)), [len(members) for members in points.values()])
    order = np.random.default_rng(0).permutation(len(table))  # so that no domain covers the others
    axes.scatter(table[order, 0], table[order, 1], c=colours[owners[order]], s=7, alpha=0.7, linewidths=0)
    keys = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours]
    if len(points) <= palette.N:  # beyond that the colours repeat
        names = [plain(name) for name in points]
        axes.legend(
            keys, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=10 if len(names) <= 10 else 7
        )
    axes.set(xticks=[], yticks=[])
