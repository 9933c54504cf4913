"""`adapt`, and trust before and after it, for runs that each hold out one PACS domain. The runs are written into."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from sagnet_rp import adapt, predict
from sagnet_rp.deploy.run_data import open_run_data
from sagnet_rp.evaluation.calibration import read_calibration
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.data import EvaluationData
from studies.new_site.figures import share, trust_figures

RESULTS = Path(__file__).parent / "results"
HARD_CASES = {  # the classes at the site, and how many images adapt gets
    "16 images": (None, 16),
    "one class": ({"dog"}, 64),
    "three classes": ({"elephant", "guitar", "horse"}, 96),
}
SCORED = 128  # unseen images of those classes, in a hard case


def halves(samples):
    """In the order of their hashes, which no label has a part in."""
    ordered = [sample for _, sample in sorted(zip(content_hashes([s.path for s in samples]), samples, strict=True))]
    return ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]


def answers(run, samples):
    return dict(zip(samples, predict(run, [sample.path for sample in samples]).predictions, strict=True))


def right(found, samples):
    return torch.tensor([found[sample].label == sample.label for sample in samples])


def trust(run, found, samples):
    rows = [found[sample] for sample in samples]
    probability, confidence = torch.tensor([[row.probability, row.confidence] for row in rows], dtype=torch.float64).T
    oddities = [row.unfamiliar for row in rows]
    return trust_figures(probability, confidence, right(found, samples), oddities, read_calibration(run))


def adapted(run, given, out):
    done = adapt(run, [sample.path for sample in given], out=out)
    return {"given": done.pictures, "changed": done.changed, "steps": done.steps}


def measure(run, scratch):
    ((domain, samples),) = open_run_data(RunFolder(run), EvaluationData()).audit.split.target.items()
    seen, unseen = halves(samples)
    before = answers(run, samples)
    half = adapted(run, seen, scratch / "half")
    after = answers(scratch / "half", samples)
    for name, part in {"seen": seen, "unseen": unseen}.items():
        half[name] = {"before": share(right(before, part)), "after": share(right(after, part))}
    result = {
        "adapt": half,
        "trust": trust(run, before, samples),
        "trust_adapted": trust(scratch / "half", after, unseen),
    }

    for name, (classes, count) in HARD_CASES.items():
        given, scored = ([s for s in part if not classes or s.label in classes] for part in (seen, unseen))
        scored = scored[:SCORED]
        result[name] = adapted(run, given[:count], scratch / name) | {
            "scored": len(scored),
            "before": share(right(before, scored)),
            "after": share(right(answers(scratch / name, scored), scored)),
        }
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"resnet_{domain}.json").write_text(json.dumps(result, indent=2) + "\n")


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        with TemporaryDirectory() as scratch:
            measure(Path(folder), Path(scratch))
