"""The `domain-gap` job, and the same measure for a module from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import scale
from torch import nn

from sagnet_rp import hardware
from sagnet_rp.analysis.domain_samples import DomainSample, read_folders, sample_domains
from sagnet_rp.analysis.metrics.a_distance import FORMULA, a_distance, domain_error
from sagnet_rp.analysis.models import TIMM, check_model, observe, open_model
from sagnet_rp.analysis.observer import Observer
from sagnet_rp.analysis.plots.domain_gap import Panel, plot_domain_gap
from sagnet_rp.data.dataset import Sample
from sagnet_rp.data.sources import open_dataset
from sagnet_rp.errors import UserError
from sagnet_rp.files.figures import save_figure
from sagnet_rp.files.progress import track
from sagnet_rp.files.tables import write_json
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.domain_gap import DomainGapSettings, ProbeSettings
from sagnet_rp.settings.loading import validate
from sagnet_rp.training.run_folder import RunFolder

PLOT = "domain-gap.png"
Features = dict[str, np.ndarray]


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
    """Measure each MODEL on one sample of images, and write the figures and the picture to `settings.out`."""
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
        panels.append(Panel(f"{observer.name} ({size} px)", distances, _flatten(features, settings)))
    write_json(settings.out / "domain-gap.json", results)
    save_figure(
        plot_domain_gap(panels, FORMULA, {"pca": "PCA", "tsne": "t-SNE"}[settings.projection]), settings.out / PLOT
    )
    return results


def embed_domains(observer: Observer, sample: DomainSample, batch_size: int, precision: str) -> Features:
    """Penultimate features `(N, D)` of each domain, under the model's evaluation preprocessing."""
    paths = [path for paths in sample.paths.values() for path in paths]
    views = track(observer.preprocessing.views(paths, batch_size), observer.name, -(-len(paths) // batch_size))
    features = observer.run(observer.embed, views, precision).numpy()
    return dict(zip(sample.paths, np.split(features, len(sample.paths)), strict=True))


def measure_pair(first: np.ndarray, second: np.ndarray, settings: ProbeSettings) -> dict[str, float]:
    error = domain_error(first, second, settings.folds, settings.svm_c, settings.seed)
    return {"error": error, "a_distance": a_distance(error)}


def measure_pairs(features: Features, settings: ProbeSettings) -> list[dict[str, Any]]:
    return [
        {"first": first, "second": second, **measure_pair(features[first], features[second], settings)}
        for first, second in combinations(features, 2)
    ]


def _figures(
    observer: Observer, sample: DomainSample, features: Features, settings: ProbeSettings, precision: str
) -> dict[str, Any]:
    pairs = measure_pairs(features, settings)
    return {
        "format": 1,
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
            raise UserError("no pictures to compare: give --data.root, or two --folders")
        own = RunFolder(Path(runs[0]).expanduser()).settings().data
        source = own.model_dump(include={"root", "name", "columns", "broken", "value_range"}) | source
    dataset = open_dataset(DataSettings(**source, split="random"))  # every picture counts, in a split list or not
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
