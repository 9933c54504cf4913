"""Trust for the probe `pacs/clip` on each held-out PACS domain, and how well it notices a class that it never had."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch
from sklearn.metrics import roc_auc_score

from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.splits import make_split, members_of
from sagnet_rp.evaluation.calibration import fit_calibration, structure
from sagnet_rp.models.features import FrozenEncoder
from sagnet_rp.models.probe import Examples, fit_probe
from sagnet_rp.models.text import text_anchor
from sagnet_rp.runs.config import run_settings
from sagnet_rp.training.pipeline import start_model
from sagnet_rp.training.probe import choose_penalty, examples_of
from studies.new_site.figures import share, trust_figures

RESULTS = Path(__file__).parent / "results"


def without(examples, withheld):
    rest = examples[examples.labels != withheld]
    return Examples(rest.features, rest.labels - (rest.labels > withheld).long(), rest.domains)


def withhold(anchor, train, val, target, structures, penalty, withheld):
    """The probe again, without that class's images and name, at the penalty that all classes chose."""
    rest = torch.arange(len(anchor.bias)) != withheld
    start = replace(anchor, weight=anchor.weight[rest], bias=anchor.bias[rest])
    probe = fit_probe(without(train, withheld), int(rest.sum()), penalty, start).requires_grad_(False)
    known = without(val, withheld)
    calibration = fit_calibration(probe(known.features), known.labels, structures)
    top, new = probe(target.features).amax(1), target.labels == withheld
    flagged = top < calibration.familiar_logit
    return {"auroc": roc_auc_score(new, -top), "found": share(flagged[new]), "false_alarms": share(flagged[~new])}


def main(root):
    settings = run_settings(["pacs/clip"], {"data": {"root": root}, "trainer": {"precision": "float32"}})
    dataset = open_dataset(settings.data)
    model, results = start_model(settings, dataset.classes), {}
    model.encoder, anchor = FrozenEncoder(model), text_anchor(settings.model, model.classes, model.head.in_features)

    def structures_of(samples):
        return torch.cat([structure(views) for views in model.preprocessing.views([s.path for s in samples])])

    for domain in dataset.domains:
        split = make_split(dataset, settings.data.model_copy(update={"target": [domain]}))
        train, val, target = (examples_of(model, part) for part in (split.train, split.val, split.target))
        penalty, _ = choose_penalty(train, len(model.classes), settings, anchor)
        probe = fit_probe(train, len(model.classes), penalty, anchor)
        structures = structures_of(members_of(split.val)[::25])
        calibration = fit_calibration(probe(val.features).detach(), val.labels, structures)
        logits = probe(target.features).detach().double()
        oddities = calibration.oddities(logits, structures_of(split.target[domain]))
        shares = logits.softmax(1).amax(1), calibration.confidence(logits)
        results[domain] = {
            "penalty": penalty,
            "trust": trust_figures(*shares, logits.argmax(1) == target.labels, oddities, calibration),
            "withheld": {
                name: withhold(anchor, train, val, target, structures, penalty, number)
                for number, name in enumerate(dataset.classes)
            },
        }
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / "clip.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
