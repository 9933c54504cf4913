"""`python -m studies.tables` fills in the tables of the README and the manual, from the stored results."""

import csv
import json
import re
from itertools import groupby, permutations
from pathlib import Path
from statistics import fmean

from scipy.stats import ttest_rel

from sagnet_rp import report

STUDIES = Path(__file__).parent
ROOT = STUDIES.parent
PAGES = [ROOT / "README.md", ROOT / "docs/results.md", ROOT / "docs/speed.md", STUDIES / "cells/README.md"]
BLOCK = re.compile(r"(<!-- table: (\w+)([^\n]*) -->\n).*?(<!-- end -->)", re.DOTALL)
METHODS = {"erm": "Plain training (ERM)", "sagnet": "SagNet", "sagnet_rp": "SagNet with RP"}
SHAPE = "Shape bias, ImageNet head"
PUBLISHED = {"erm": "ERM", "sagnet": "SagNet"}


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


def reported(study, baseline=None, **options):
    """`report`'s own table."""
    (found,) = report(STUDIES / study, baseline=baseline, **options).tables
    return found.to_markdown().split("\n\n")[1]


def paper_runs(method):
    """Each run's measures, by its target and seed."""
    return {
        file.parts[-3:-1]: {
            "Accuracy": 100 * fmean(read(file)["target_accuracy"].values()),
            SHAPE: 100 * read(file.with_name("shape-bias.json"))[0]["shape_bias"],
            "Shape bias, triplets": 100 * read(file.with_name("shape-bias-triplet.json"))[0]["shape_bias"],
            "A-distance x 100": 100 * read(file.with_name("domain-gap.json"))[0]["a_distance"],
        }
        for file in sorted(STUDIES.glob(f"paper/{method}/*/*/result.json"))
    }


def measured(method, measure):
    return [measures[measure] for measures in paper_runs(method).values()]


def headline():
    published, rows = {row["method"]: row["mean"] for row in read_rows(ROOT / "configs/published/pacs.csv")}, []
    for method, name in METHODS.items():
        accuracy, bias = (f"{fmean(measured(method, measure)):.1f}" for measure in ("Accuracy", SHAPE))
        rows.append([name, accuracy, published.get(PUBLISHED.get(method), "-"), bias])
    return table(["ResNet-18 on PACS", "Accuracy", "The paper", "Shape bias"], rows)


def paper():
    return reported("paper", names=METHODS, published="pacs")


def paired():
    """Seeds of one domain are not independent evidence about other domains, so each domain gives one pair."""

    def by_domain(method, measure):
        runs = groupby(paper_runs(method).items(), key=lambda run: run[0][0])
        return [fmean(measures[measure] for _, measures in own) for _, own in runs]

    assert len({tuple(paper_runs(method)) for method in METHODS}) == 1, "the methods have different runs"
    pairs, rows = [("sagnet", "erm"), ("sagnet_rp", "erm"), ("sagnet_rp", "sagnet")], []
    for measure in paper_runs("erm")["cartoon", "seed0"]:
        intervals = [ttest_rel(*(by_domain(one, measure) for one in pair)).confidence_interval() for pair in pairs]
        rows.append([measure, *(f"{(low + high) / 2:+z.1f} ({low:+z.1f} to {high:+z.1f})" for low, high in intervals)])
    return table(["Measure", "SagNet minus ERM", "With RP, minus ERM", "With RP, minus SagNet"], rows)


def methods():
    return reported("cells/results.jsonl", "erm", metric="balanced_accuracy")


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
        biases = measured(method, SHAPE)
        rows.append(
            [
                f"{name}, {len(biases)} runs",
                "imagenet_head",
                f"{fmean(biases):.1f}",
                f"{min(biases):.1f} to {max(biases):.1f}",
            ]
        )
    return table(["Observer", "Readout", "Shape bias", "Interval or range"], rows)


def accuracies(recipe):
    files = sorted(STUDIES.glob(f"backbones/{recipe}/*/*/result.json"))
    return {domain: share for file in files for domain, share in read(file)["target_accuracy"].items()}


def frozen(dataset):
    recipes = [f"{dataset}/{folder.name}" for folder in sorted(STUDIES.glob(f"backbones/{dataset}/*"))]
    rows = {f"`{recipe}`": [*accuracies(recipe).values()] for recipe in recipes}
    return with_means("Recipe", accuracies(recipes[0]), rows)


def with_means(corner, columns, rows):
    return table([corner, *columns, "Mean"], [[name, *map(percent, [*row, fmean(row)])] for name, row in rows.items()])


def at_sites(key):
    return [site[key] for site in read("new_site/results/cells.json").values()]


def cells():
    steps = {
        "`auto`'s forecast": "forecast",
        "`auto`": "auto",
        "Then `adapt`": "adapt",
        "`auto --new-site`": "new_site",
        "`adapt` with 50 labels": "labels",
    }
    return with_means("Step", read("new_site/results/cells.json"), {name: at_sites(key) for name, key in steps.items()})


def best():
    plain = [run["target_scores"] for run in read_lines("cells/results.jsonl") if run["method"] == "erm"]
    plain = [scores["balanced_accuracy"] for sites in plain for scores in sites.values()]
    rows = [
        ["PACS", "`pacs/siglip2`", accuracies("pacs/siglip2").values()],
        ["Office-31", "`office_31/siglip2`", accuracies("office_31/siglip2").values()],
        ["Blood cells", "ResNet-18, with a recipe for cells", plain],
        ["Blood cells", "`auto`", at_sites("auto")],
        ["Blood cells", "`auto`, then `adapt` without labels", at_sites("adapt")],
        ["Blood cells", "The same with 50 labels", at_sites("labels")],
    ]
    return table(["Data", "Model", "Accuracy"], [[data, how, percent(fmean(shares))] for data, how, shares in rows])


def audits():
    found, rows = read("new_site/results/audits.json"), []
    for labels in sorted({one["labels"] for site in found.values() for one in site}):
        own = {name: [one for one in site if one["labels"] == labels] for name, site in found.items()}
        worst = [max(one[key] for site in own.values() for one in site) for key in ("broken", "interval_missed")]
        accepted = [own[name][0]["accepted"] for name in ("pacs/sketch/clip", "pacs/sketch/siglip2")]
        rows.append([labels, *map(percent, [*worst, *accepted])])
    return table(["Labels", "Promises broken", "Intervals missed", "Accepted, CLIP B/32", "Accepted, SigLIP 2"], rows)


def student():
    runs = [*map(read, sorted(STUDIES.glob("adaptation/results/**/result.json")))]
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
    """From what the benchmark printed."""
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
