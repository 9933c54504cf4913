"""The analysis of Nam et al. 2021: shape bias and domain gap, for ERM and for SagNet at several adversarial weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from sagnet_rp.analysis.comparison import train_each
from sagnet_rp.analysis.domain_gap import embed_domains, measure_pair, measure_pairs
from sagnet_rp.analysis.domain_samples import DomainSample, sample_domains
from sagnet_rp.analysis.metrics.a_distance import FORMULA
from sagnet_rp.analysis.models import open_model
from sagnet_rp.analysis.observer import Observer
from sagnet_rp.analysis.plots.adversary import plot_adversary_study
from sagnet_rp.analysis.readouts import StimulusViews, Viewing
from sagnet_rp.analysis.shape_bias import write_decisions
from sagnet_rp.data.cue_conflict import find_stimuli
from sagnet_rp.data.dataset import Sample
from sagnet_rp.data.sources import open_dataset
from sagnet_rp.data.splits import choose_domains
from sagnet_rp.files.figures import save_figure
from sagnet_rp.files.tables import write_json
from sagnet_rp.hardware import pick_device
from sagnet_rp.settings.domain_gap import ProbeSettings, StudySettings
from sagnet_rp.settings.train import TrainSettings

PLOT = "adversary-study.png"
BATCH = 16


def adversary_study(runs: Mapping[str, TrainSettings], settings: StudySettings, out: Path) -> list[dict[str, Any]]:
    """Train `runs`, whose first is ERM, and measure each on the same pictures. All input is checked before training."""
    shared = next(iter(runs.values()))
    device, size = pick_device(shared.trainer.device), settings.size or shared.data.size
    stimuli = find_stimuli(settings.stimuli or (Path("demo") if shared.data.name == "demo" else None))
    views = StimulusViews(stimuli, size, BATCH)
    dataset = open_dataset(shared.data)
    sources, targets = choose_domains(dataset, shared.data)
    probe = ProbeSettings(images=settings.images)
    domains = sample_domains({name: dataset.by_domain[name] for name in sources + targets}, probe)
    conflicts = [Sample(str(item.path), "", "", "") for item in stimuli if item.conflicts]
    stimulus_sample = sample_domains({"stimuli": conflicts}, probe)

    rows = []
    for position, (name, result) in enumerate(train_each(runs).items()):
        observer = replace(open_model(str(runs[name].out), device), name=name).sized(size)
        viewing = Viewing(observer, views)
        score = viewing.score(settings.readout)
        write_decisions(score, out)
        rows.append(
            {
                "format": 1,
                "run": name,
                "weight": runs[name].model.adversary.weight if position else None,
                **result.model_dump(include={"seed", "val_accuracy", "target_accuracy", "clipped_share"}),
                "cues": score.figures(),
                "triplet": viewing.score("triplet").figures() if views.has_triplets else None,
                **_gaps(observer, domains, stimulus_sample, sources, targets, probe),
            }
        )
    write_json(out / "adversary-study.json", rows)
    save_figure(plot_adversary_study(rows, FORMULA), out / PLOT, dpi=110)
    return rows


def _gaps(
    observer: Observer,
    domains: DomainSample,
    stimuli: DomainSample,
    sources: Sequence[str],
    targets: Sequence[str],
    probe: ProbeSettings,
) -> dict[str, Any]:
    """Mean A-distances of three kinds. The paper's is the last: from the training pictures to the stimuli."""
    features = embed_domains(observer, domains, BATCH, "float32")
    conflicts = embed_domains(observer, stimuli, BATCH, "float32")["stimuli"]
    pairs = measure_pairs(features, probe)
    distance = {(pair["first"], pair["second"]): pair["a_distance"] for pair in pairs}
    training = np.concatenate([features[name] for name in sources])
    kinds = {
        "between sources": [distance[pair] for pair in combinations(sources, 2)],
        "sources to target": [distance[pair] for pair in product(sources, targets)],
        "sources to stimuli": [measure_pair(training, conflicts, probe)["a_distance"]],
    }
    return {"a_distance": {kind: fmean(values) for kind, values in kinds.items() if values}, "pairs": pairs}
