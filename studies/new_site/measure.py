"""`python -m studies.new_site.measure cells DIR`, or `audits RUN...`. Each writes its file under `results/`."""

import json
import sys
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import torch
from sagnet_rp.evaluation.bounds import exact_interval, safe_threshold

from sagnet_rp import adapt, auto
from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.deploy.run_data import open_run_data
from sagnet_rp.evaluation.calibration import read_calibration
from sagnet_rp.evaluation.metrics import domain_scores
from sagnet_rp.evaluation.predictions import predictions_of
from sagnet_rp.files.writing import write_csv, write_json
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.data import EvaluationData

RESULTS = Path(__file__).parent / "results"
DRAWS, LABELS, AUDITS = 3, 50, 1000


def scored(run, samples):
    return predictions_of(RunFolder(run).model(torch.device("cpu")), samples)


def balanced(run, samples):
    return domain_scores(scored(run, samples).tally)["balanced_accuracy"]


def one_class_losses(run, samples, scratch):
    """For each class alone in a folder: its accuracy before adapting to that folder, minus after."""
    losses = {}
    for name in sorted({one.label for one in samples}):
        own = [one for one in samples if one.label == name]
        out = adapt(run, [one.path for one in own], out=scratch / f"only {name}").out
        losses[name] = balanced(run, own) - balanced(out, own)
    return losses


def at_site(root, site, samples, scratch):
    found = auto(root, out=scratch / "auto", data={"target": site})
    run, paths = found.folder, [one.path for one in samples]
    result = {"winner": found.winner, "forecast": found.estimate.balanced_accuracy, "auto": balanced(run, samples)}
    result["adapt"] = balanced(adapt(run, paths, out=scratch / "adapted").out, samples)
    taught = []
    for draw in range(DRAWS):
        order = [samples[n] for n in np.random.default_rng(draw).permutation(len(samples))]
        write_csv(file := scratch / f"{draw}.csv", ["path", "label"], [(one.path, one.label) for one in order[:LABELS]])
        taught.append(balanced(adapt(run, paths, labels=file, out=scratch / str(draw)).out, order[LABELS:]))
    known = auto(root, out=scratch / "known", data={"target": site}, new_site=root / site)
    result |= {"new_site_winner": known.winner, "new_site": balanced(known.folder, samples)}
    return result | {"labels": fmean(taught), "one_class_losses": one_class_losses(run, samples, scratch)}


def cells(root):
    for site, samples in find_dataset(Path(root).absolute()).by_domain.items():
        with TemporaryDirectory() as scratch:
            yield site, at_site(Path(root), site, samples, Path(scratch))


def audits(*runs):
    """The site is its images, and an audit draws from them with replacement."""
    for run in map(Path, runs):
        data = open_run_data(RunFolder(run), EvaluationData())
        ((site, samples),) = data.scored.split.target.items()
        table, rng, found = scored(run, samples), np.random.default_rng(0), []
        sure, wrong = read_calibration(run).confidence(table.logits).numpy(), ~table.right.numpy()
        for labels, rate in product((30, 50, 100, 200, 400), (0.05, 0.2)):
            draws = rng.integers(len(sure), size=(AUDITS, labels))
            kept = [sure >= (safe_threshold(sure[rows], wrong[rows], rate, 0.9) or np.inf) for rows in draws]
            bounds = [exact_interval(int((~wrong[rows]).sum()), labels, 0.9) for rows in draws]
            found.append(
                {
                    "labels": labels,
                    "rate": rate,
                    "accepted": fmean(mask.mean() for mask in kept),
                    "broken": fmean(mask.any() and wrong[mask].mean() > rate for mask in kept),
                    "interval_missed": fmean(not low <= 1 - wrong.mean() <= high for low, high in bounds),
                }
            )
        yield f"{data.dataset.root.name}/{site}/{read_result(RunFolder(run).result).method}", found


if __name__ == "__main__":
    file = RESULTS / f"{sys.argv[1]}.json"
    for key, value in {"cells": cells, "audits": audits}[sys.argv[1]](*sys.argv[2:]):
        write_json(file, (json.loads(file.read_text()) if file.exists() else {}) | {key: value})
