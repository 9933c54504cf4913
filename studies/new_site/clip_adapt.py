"""`adapt` for runs of `pacs/clip`. With no batch norm it is the prototypes alone, so cached features will do."""

import json
import sys
from pathlib import Path

import torch

from sagnet_rp import load_model
from sagnet_rp.deploy.run_data import open_run_data
from sagnet_rp.evaluation.calibration import read_calibration
from sagnet_rp.evaluation.predictions import labels_of
from sagnet_rp.models.features import FrozenEncoder
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.data import EvaluationData
from sagnet_rp.training.test_time import prototype_change, prototype_share
from studies.new_site.figures import share
from studies.new_site.resnet import HARD_CASES, RESULTS, SCORED, halves


@torch.no_grad()
def measure(run):
    ((domain, samples),) = open_run_data(RunFolder(run), EvaluationData()).audit.split.target.items()
    model, expected = load_model(run), torch.tensor(read_calibration(run).class_shares)
    head, features_of = model.backbone.get_classifier(), FrozenEncoder(model)

    def scores(given, scored):
        seen, features = (features_of([sample.path for sample in part]) for part in (given, scored))
        weight, bias = prototype_change(head(seen), seen, head.weight, prototype_share(head(seen), expected))
        logits = {"before": head(features), "after": head(features) + features.double() @ weight.T + bias}
        return {name: share(rows.argmax(1) == labels_of(scored, model.classes)) for name, rows in logits.items()}

    seen, unseen = halves(samples)
    result = {"adapt": {"given": len(seen), "seen": scores(seen, seen), "unseen": scores(seen, unseen)}}
    for name, (classes, count) in HARD_CASES.items():
        given, scored = ([s for s in part if not classes or s.label in classes] for part in (seen, unseen))
        result[name] = scores(given[:count], scored[:SCORED])
    return domain, result


if __name__ == "__main__":
    results = dict(measure(Path(folder)) for folder in sys.argv[1:])
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / "clip_adapt.json").write_text(json.dumps(results, indent=2) + "\n")
