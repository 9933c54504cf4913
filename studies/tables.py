"""`python -m studies.tables` fills in the tables of the README and the manual, from the stored results."""

import csv
import json
import re
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from statistics import fmean

from scipy.stats import ttest_rel

from sagnet_rp import report

STUDIES = Path(__file__).parent
ROOT = STUDIES.parent
PAGES = [ROOT / "README.md", ROOT / "docs/results.md", ROOT / "docs/speed.md", *sorted(STUDIES.glob("*/README.md"))]
BLOCK = re.compile(r"(<!-- table: (\w+)([^\n]*) -->\n).*?(<!-- end -->)", re.DOTALL)
METHODS = {"erm": "Plain training (ERM)", "sagnet": "SagNet", "sagnet_rp": "SagNet with RP"}
MEASURES = {
    "shape_bias": "Shape bias, ImageNet head",
    "triplet_shape_bias": "Shape bias, triplets",
    "a_distance": "A-distance x 100",
}
DATASETS = {"blood-cells": "Blood cells", "digits": "Digits", "colon": "Colon"}
MODELS = {"resnet18": "ResNet-18", "auto": "`auto`"}


def read(path):
    return json.loads((STUDIES / path).read_text("utf-8"))


def read_lines(path):
    return [*map(json.loads, (STUDIES / path).read_text("utf-8").splitlines())]


def read_rows(path):
    return [*csv.DictReader(path.read_text("utf-8").splitlines())]


def percent(share):
    return f"{100 * share:.1f}"


def table(header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]])


def with_means(corner, columns, rows):
    return table([corner, *columns, "Mean"], [[name, *map(percent, [*row, fmean(row)])] for name, row in rows.items()])


def results(study, **wanted):
    lines = read_lines(f"{study}/results.jsonl")
    return [line for line in lines if all(line.get(key) == value for key, value in wanted.items())]


def reported(study, baseline=None, metric="accuracy", **options):
    """Return `report`'s own table."""
    (found,) = report(STUDIES / study / "results.jsonl", baseline=baseline, metric=metric, **options).tables
    return grids(found)[0]


def grids(found):
    return [part for part in found.to_markdown().split("\n\n") if part.startswith("|")]


def at_sites(model, dataset, figure):
    """Return the mean of a figure over a dataset's sites."""
    return fmean(map(figure, results("new_site", model=model, dataset=dataset)))


def new_site():
    steps = {
        "{}": lambda site: site["plain"]["balanced"],
        "{}, then `adapt` without labels": lambda site: site["adapted"]["balanced"],
        "{}, then `adapt` with 50 labels": lambda site: site["labels"],
    }
    rows = {}
    for model, name in MODELS.items():
        for step, figure in steps.items():
            rows[step.format(name)] = [at_sites(model, dataset, figure) for dataset in DATASETS]
    return with_means("Model", DATASETS.values(), rows)


def each_site():
    rows = []
    for site in results("new_site", model="auto"):
        figures = [site["forecast"]["balanced_accuracy"], site["plain"]["balanced"], site["adapted"]["balanced"]]
        rows.append([f"{site['dataset']}: {site['site']}", site["winner"], *map(percent, [*figures, site["labels"]])])
    return table(["Site", "Winner", "Forecast", "`auto`", "Adapted", "With 50 labels"], sorted(rows))


def mixes():
    gains = [
        lambda site: site["adapted"]["accuracy"] - site["plain"]["accuracy"],
        lambda site: site["nine_in_ten"][1] - site["nine_in_ten"][0],
        lambda site: site["one_class"][1] - site["one_class"][0],
    ]
    rows = []
    for model, name in MODELS.items():
        for dataset, title in (DATASETS | {"office-31": "Office-31", "pacs": "PACS"}).items():
            if sites := results("new_site", model=model, dataset=dataset):
                means = [fmean(map(gain, sites)) for gain in gains]
                worst = min(gain(site) for gain in gains for site in sites)
                rows.append([f"{title}, {name}", *(f"{100 * gain:+z.1f}" for gain in [*means, worst])])
    return table(["Data and model", "Natural mix", "Nine in ten of one class", "One class", "Worst site and mix"], rows)


def autogluon():
    theirs = results("new_site", model="autogluon")
    ours = [results("new_site", model="auto", dataset=one["dataset"], site=one["site"])[0] for one in theirs]
    rows = {
        "AutoGluon": [site["plain"]["balanced"] for site in theirs],
        "`auto`": [site["plain"]["balanced"] for site in ours],
        "`auto`, then `adapt`": [site["adapted"]["balanced"] for site in ours],
    }
    return with_means("Model", [f"{DATASETS[site['dataset']]}: {site['site']}" for site in theirs], rows)


def audits():
    sites = results("new_site", model="audits")
    (sketch,) = results("new_site", model="audits", site="sketch")
    rows = [
        ["Audits that ever make a false promise, at the worst site", max(site["broken"] for site in sites)],
        ["Intervals that miss the accuracy, at the worst site", max(site["interval_missed"] for site in sites)],
    ]
    for labels, share in sketch["accepted"].items():
        rows.append([f"PACS's sketches that are accepted at 5% errors, with {labels} labels", share])
    return table(["What", "Per cent"], [[name, percent(share)] for name, share in rows])


def paper():
    return reported("paper", "Plain training (ERM)", names=METHODS, published="pacs")


def analysed(method, measure):
    """Return a measure of each run of the paper's recipe, by its target."""
    found = defaultdict(list)
    for run in results("paper", method=method):
        found[run["targets"][0]].append(100 * run["analysis"][measure])
    return dict(sorted(found.items()))


def paired():
    """Seeds of one domain are not independent evidence about other domains, so each domain gives one pair."""
    rows = []
    for measure, name in MEASURES.items():
        means = {method: [*map(fmean, analysed(method, measure).values())] for method in METHODS}
        pairs = [("sagnet", "erm"), ("sagnet_rp", "sagnet")]
        intervals = [ttest_rel(means[first], means[second]).confidence_interval() for first, second in pairs]
        rows.append([name, *(f"{(low + high) / 2:+z.1f} \\[{low:+z.1f}, {high:+z.1f}\\]" for low, high in intervals)])
    return table(["Measure", "SagNet minus ERM", "With RP, minus SagNet"], rows)


def digits(which):
    tables = report(STUDIES / "digits/results.jsonl", baseline="erm").tables
    derived, trained, one_source = sorted(tables, key=lambda one: (len(one.columns), one.protocol["saw_targets"]))
    if which == "one_source":
        return grids(one_source)[1]
    rows_after_erm = grids(trained)[0].splitlines()[3:]
    both = "\n".join([grids(derived)[0], *rows_after_erm])
    return re.sub(r" \(saw the target: \w+\)|\*\*", "", both)


def tuned_dinov2():
    names = {"erm": "ERM", "no_adversary": "Style randomization", "sagnet": "SagNet"}
    rows = {name: [] for name in names.values()}
    for method, name in names.items():
        for dataset in DATASETS:
            runs = results("tuned_dinov2", method=f"{method}+randconv", dataset=dataset)
            rows[name].append(fmean(run["target_scores"][run["targets"][0]]["balanced_accuracy"] for run in runs))
    return with_means("Method", DATASETS.values(), rows)


def recipes():
    """Each run holds out two sites, and each of those is a left-out source for the other."""
    scores = {}
    for run in read_lines("cells/recipes.jsonl"):
        own = scores.setdefault((run["settings"]["optimizer.lr"], run["settings"]["data.augment.hue"]), {})
        for target, source in permutations(run["targets"]):
            own.setdefault(target, []).append(run["target_scores"][source]["balanced_accuracy"])
    sites = sorted(own)
    rows = {f"Rate {rate:g}, hue {hue:g}": [fmean(own[site]) for site in sites] for (rate, hue), own in scores.items()}
    return with_means("Recipe", sites, rows)


def shape():
    names = ["One person", "ResNet-50", "CLIP B/32, zero-shot", "SigLIP 2 B/16, zero-shot"]
    rows = [
        [name, found["readout"], percent(found["shape_bias"]), " to ".join(map(percent, found["interval"]))]
        for name, found in zip(names, read("shape_bias/shape-bias.json"), strict=True)
    ]
    for method, name in METHODS.items():
        biases = [bias for own in analysed(method, "shape_bias").values() for bias in own]
        rows.append([name, "imagenet_head", f"{fmean(biases):.1f}", f"{min(biases):.1f} to {max(biases):.1f}"])
    return table(["Observer", "Readout", "Shape bias", "Interval or range"], rows)


def frozen(dataset):
    rows = defaultdict(dict)
    for run in results("backbones"):
        if run.get("dataset", "pacs") == dataset:
            rows[f"`{dataset}/{run['method']}`"] |= run["target_accuracy"]
    return with_means("Recipe", next(iter(rows.values())), {name: [*row.values()] for name, row in rows.items()})


def student():
    runs = results("adaptation")
    unseen = {domain: share for run in runs for domain, share in run["adaptation"]["unseen_accuracy"].items()}
    return with_means("Model", unseen, {"ResNet-18 student": [*unseen.values()]})


def style():
    scores, rows = ["dino", "edges", "texture", "colour"], {}
    for row in read_rows(STUDIES / "style/optimised.csv"):
        variant = re.sub(r", (\w+)$", r" with RP's `\1`", row["variant"].replace("released", "adain"))
        rows.setdefault(f"{row['kind'].capitalize()} styles: {variant}", []).append(row)
    means = [[name, *(f"{fmean(float(row[key]) for row in own):.2f}" for key in scores)] for name, own in rows.items()]
    return table(["Setting", "Content: DINOv2", "Content: edges", "Style: texture", "Style: colour"], sorted(means))


def speed(*names):
    found = read("speed/results.json")["benchmarks"]
    rows = [
        [row["name"][0].upper() + row["name"][1:], f"{row['value']:.3g} {row['unit']}".strip(), row["detail"]]
        for name in names
        for row in found[name]
    ]
    return table(["What", "Figure", "From"], rows)


def gpu_speed():
    """Return the table of what the benchmark printed."""
    rows = re.findall(r"  (\w.*?) +([\d.]+ x) .*  (.+)", (STUDIES / "speed/h100.txt").read_text("utf-8"))
    return table(["What", "Figure", "From"], [[name[0].upper() + name[1:], *rest] for name, *rest in rows])


def commands():
    rows = {}
    for row in read("speed/results.json")["benchmarks"]["commands"]:
        name = row["name"].partition(",")[0].removesuffix(" over importing torch and timm")
        rows.setdefault(name, []).append(f"{row['value']:.2f} ({row['detail'].partition(' against')[0]})")
    return table(["Command", "48 images", "600 images"], [[name, *own, ""][:3] for name, own in rows.items()])


def filled(page):
    def block(found):
        return f"{found[1]}\n{globals()[found[2]](*found[3].split())}\n\n{found[4]}"

    return BLOCK.sub(block, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
