"""`python -m studies.new_site.measure WHAT DATASET RUNS` adds a line to `results.jsonl` for each held-out site.

WHAT is `auto`, `resnet18` or `audits`. The runs stay in the folder RUNS, so the same command goes on where it stopped.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import torch

from sagnet_rp import adapt, auto, predict, train
from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.evaluation.intervals import exact_interval
from sagnet_rp.files.writing import write_csv
from sagnet_rp.sites.bounds import first_threshold, safe_threshold

HERE = Path(__file__).parent
RESULTS = HERE / "results.jsonl"
MINUTES = 18 if torch.get_num_threads() == 1 else 10  # `auto` plans the same work for either
DRAWS, LABELS, MIXED_CLASSES, AUDITS = 3, 50, 4, 500
TURNED = {"symmetry": "all", "zoom": [0.45, 1.5]}
SYMMETRY = {"blood-cells": TURNED, "colon": TURNED, "digits": {"zoom": [0.65, 1.3]}}


def keep(line):
    """Add a line to the results, in the place of an earlier one for the same model and site."""
    key = [line[name] for name in ("model", "dataset", "site")]
    lines = [json.loads(text) for text in RESULTS.read_text().splitlines()] if RESULTS.exists() else []
    lines = [old for old in lines if [old[name] for name in ("model", "dataset", "site")] != key]
    RESULTS.write_text("".join(json.dumps(one) + "\n" for one in (*lines, line)))


def scores(run, samples):
    by_class = defaultdict(list)
    for sample, prediction in zip(samples, predict(run, [one.path for one in samples]).predictions, strict=True):
        by_class[sample.label].append(prediction.label == sample.label)
    rights = by_class.values()
    return {"accuracy": sum(map(sum, rights)) / len(samples), "balanced": fmean(map(fmean, rights))}


def adapted_scores(run, site, scored, labelled=()):
    with TemporaryDirectory() as scratch:
        labels = Path(scratch, "labels.csv") if labelled else None
        if labels:
            write_csv(labels, ["path", "label"], [(one.path, one.label) for one in labelled])
        return scores(adapt(run, [one.path for one in site], labels=labels, out=Path(scratch, "run")).out, scored)


def shuffled(samples, seed):
    return [samples[row] for row in np.random.default_rng(seed).permutation(len(samples))]


def uneven_mixes(run, samples):
    """Return the plain accuracy before and after adapting, at sites that are mostly or only of one class."""
    samples, found = shuffled(samples, 0), defaultdict(list)
    for name in list(dict.fromkeys(one.label for one in samples))[:MIXED_CLASSES]:
        own = [one for one in samples if one.label == name]
        others = [one for one in samples if one.label != name][: max(1, len(own) // 9)]
        for mix, site in {"nine_in_ten": own + others, "one_class": own}.items():
            found[mix].append([scores(run, site)["accuracy"], adapted_scores(run, site, site)["accuracy"]])
    return {mix: np.mean(pairs, 0).tolist() for mix, pairs in found.items()}


def at_site(run, samples):
    taught = []
    for draw in range(DRAWS):
        order = shuffled(samples, draw)
        taught.append(adapted_scores(run, samples, order[LABELS:], order[:LABELS])["balanced"])
    found = {"plain": scores(run, samples), "adapted": adapted_scores(run, samples, samples), "labels": fmean(taught)}
    return found | uneven_mixes(run, samples)


def measure_auto(root, site, samples, out):
    found = auto(root, out=out, minutes=MINUTES, data={"target": site})
    winner = next(one for one in found.candidates if one.name == found.winner)
    chosen = {"winner": found.winner, "size": winner.size, "steps": winner.steps, "symmetry": found.symmetry}
    return chosen | {"forecast": found.estimate.model_dump(exclude={"by_domain", "chosen"})} | at_site(out, samples)


def measure_resnet18(root, site, samples, out):
    sources = len(find_dataset(root).domains) - 1
    data = {"root": root, "target": site, "per_domain": 32 // sources} | SYMMETRY.get(root.name, {})
    return at_site(train(HERE / "resnet18.yaml", data=data, out=out), samples)


def measure_audits(root, site, samples, out):
    """Return what becomes of audits of `auto`'s model that grow until they pass. They draw with replacement."""
    answers = predict(out.parents[2] / "auto" / root.name / site, [one.path for one in samples]).predictions
    confidences = np.array([one.confidence for one in answers])
    wrong = np.array([one.label != sample.label for one, sample in zip(answers, samples, strict=True)])
    rng, sizes = np.random.default_rng(0), np.array([60, 100, 200, 400])
    broken, accepted, missed = defaultdict(list), defaultdict(list), []
    for _ in range(AUDITS):
        rows = rng.integers(len(samples), size=sizes[-1])
        low, high = exact_interval(int((~wrong[rows[:200]]).sum()), 200, 0.9)
        missed.append(not low <= 1 - wrong.mean() <= high)
        for rate in (0.05, 0.2):
            looks = np.searchsorted(sizes, np.arange(sizes[-1]), "right")
            growing = [confidences >= threshold(confidences, wrong, rows[:n], looks[:n], rate) for n in sizes]
            broken[rate].append(any(kept.any() and wrong[kept].mean() > rate for kept in growing))
        for n in sizes.tolist():
            accepted[n].append((confidences >= threshold(confidences, wrong, rows[:n], np.zeros(n), 0.05)).mean())
    means = {"broken": max(map(fmean, broken.values())), "interval_missed": fmean(missed)}
    return means | {"accepted": {n: fmean(shares) for n, shares in accepted.items()}}


def threshold(confidences, wrong, rows, looks, rate):
    groups = np.arange(len(rows))
    first = first_threshold(confidences[rows], groups, looks, rate, 0.9)
    return (first and safe_threshold(confidences[rows], wrong[rows], groups, first, rate, 0.9)) or np.inf


if __name__ == "__main__":
    what, root, runs, *sites = sys.argv[1:]
    root = Path(root).absolute()
    measure = {"auto": measure_auto, "resnet18": measure_resnet18, "audits": measure_audits}[what]
    for site, samples in find_dataset(root).by_domain.items():
        if site in sites or not sites:
            found = measure(root, site, samples, Path(runs, what, root.name, site))
            keep({"model": what, "dataset": root.name, "site": site} | found)
