"""Trust for the probe `pacs/clip` on each held-out PACS domain, and how well it notices a class that it never had."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch
from sklearn.metrics import roc_auc_score

from sagnet_rp.data.sources import open_dataset
from sagnet_rp.data.splits import make_split, members_of
from sagnet_rp.models.probe import Examples, fit_probe
from sagnet_rp.settings.loading import load_settings
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.calibration import fit_calibration
from sagnet_rp.training.frozen import Frozen
from sagnet_rp.training.structure import structure
from studies.new_site.figures import share, trust_figures

RESULTS = Path(__file__).parent / "results"


def without(examples, withheld):
    rest = examples[examples.labels != withheld]
    return Examples(rest.features, rest.labels - (rest.labels > withheld).long(), rest.domains)


def withhold(frozen, train, val, target, structures, penalty, withheld):
    """The probe again, without that class's pictures and name, at the penalty that all classes chose."""
    rest = torch.arange(len(frozen.classes)) != withheld
    start = replace(frozen.start, weight=frozen.start.weight[rest], bias=frozen.start.bias[rest])
    probe = fit_probe(without(train, withheld), int(rest.sum()), penalty, start).requires_grad_(False)
    known = without(val, withheld)
    calibration = fit_calibration(probe(known.features), known.labels, structures)
    top, new = probe(target.features).amax(1), target.labels == withheld
    flagged = top < calibration.familiar_logit
    return {"auroc": roc_auc_score(new, -top), "found": share(flagged[new]), "false_alarms": share(flagged[~new])}


def main(root):
    settings = load_settings(TrainSettings, "pacs/clip", data={"root": root}, trainer={"precision": "float32"})
    dataset = open_dataset(settings.data)
    frozen, results = Frozen(settings, dataset.classes, torch.device("cpu")), {}

    def structures_of(samples):
        return torch.cat([structure(views) for views in frozen.model.preprocessing.views([s.path for s in samples])])

    for domain in dataset.domains:
        split = make_split(dataset, settings.data.model_copy(update={"target": [domain]}))
        train, val, target = (frozen.examples(part) for part in (split.train, split.val, split.target))
        probe, choice = frozen.fit(train)
        structures = structures_of(members_of(split.val)[::25])
        calibration = fit_calibration(probe(val.features).detach(), val.labels, structures)
        logits = probe(target.features).detach().double()
        oddities = calibration.oddities(logits, structures_of(split.target[domain]))
        shares = logits.softmax(1).amax(1), calibration.confidence(logits)
        results[domain] = {
            "penalty": choice.penalty,
            "trust": trust_figures(*shares, logits.argmax(1) == target.labels, oddities, calibration),
            "withheld": {
                name: withhold(frozen, train, val, target, structures, choice.penalty, number)
                for number, name in enumerate(dataset.classes)
            },
        }
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / "clip.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
