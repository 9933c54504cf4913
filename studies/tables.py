"""`python -m studies.tables` fills in the tables of the README and the manual, from the stored results."""

import csv
import json
import re
from pathlib import Path
from statistics import fmean

from scipy.stats import ttest_rel

from sagnet_rp import report

STUDIES = Path(__file__).parent
ROOT = STUDIES.parent
PAGES = [ROOT / "README.md", ROOT / "docs/results.md", ROOT / "docs/speed.md"]
BLOCK = re.compile(r"(<!-- table: (\w+)([^\n]*) -->\n).*?(<!-- end -->)", re.DOTALL)
METHODS = {"erm": "Plain training (ERM)", "sagnet": "SagNet", "sagnet_rp": "SagNet with RP"}
SHAPE = "Shape bias, ImageNet head"
PUBLISHED = {"erm": "ERM", "sagnet": "SagNet"}


def read(path):
    return json.loads((STUDIES / path).read_text("utf-8"))


def read_rows(path):
    return [*csv.DictReader(path.read_text("utf-8").splitlines())]


def percent(share):
    return f"{100 * share:.1f}"


def table(header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]])


def reported(study, baseline=None):
    """`report`'s own first table."""
    return report(STUDIES / study, baseline=baseline).tables[0].to_markdown().split("\n\n")[1]


def quarter_runs(method):
    """Each run's measures, by its target and seed."""
    return {
        file.parts[-3:-1]: {
            "Accuracy": 100 * fmean(read(file)["target_accuracy"].values()),
            SHAPE: 100 * read(file.with_name("shape-bias.json"))[0]["shape_bias"],
            "Shape bias, triplets": 100 * read(file.with_name("shape-bias-triplet.json"))[0]["shape_bias"],
            "A-distance x 100": 100 * read(file.with_name("domain-gap.json"))[0]["a_distance"],
        }
        for file in sorted(STUDIES.glob(f"quarter/{method}/*/*/result.json"))
    }


def in_common(methods, measure):
    """Each method's values, on the runs that all of these methods have."""
    runs = [*map(quarter_runs, methods)]
    return [[own[key][measure] for key in runs[0] if all(key in other for other in runs)] for own in runs]


def headline():
    paper = {row["method"]: row["mean"] for row in read_rows(ROOT / "configs/published/pacs.csv")}
    rows, shared = [], zip(in_common(METHODS, "Accuracy"), in_common(METHODS, SHAPE), strict=True)
    for (method, name), measures in zip(METHODS.items(), shared, strict=True):
        (own,) = in_common([method], "Accuracy")
        whole = f"{fmean(own):.1f}" if len(own) == 4 else "-"
        rows.append([name, whole, paper.get(PUBLISHED.get(method), "-"), *(f"{fmean(one):.1f}" for one in measures)])
    return table(["ResNet-18 on PACS", "Four domains", "The paper", "Art and cartoon", "Shape bias of those"], rows)


def quarter():
    (found,) = report(STUDIES / "quarter", names=METHODS, published="pacs").tables
    return found.to_markdown().split("\n\n")[1]


def paired():
    pairs, rows = [("sagnet", "erm"), ("sagnet_rp", "erm"), ("sagnet_rp", "sagnet")], []
    for measure in quarter_runs("erm")["cartoon", "seed0"]:
        intervals = [ttest_rel(*in_common(pair, measure)).confidence_interval() for pair in pairs]
        rows.append([measure, *(f"{(low + high) / 2:+z.1f} ({low:+z.1f} to {high:+z.1f})" for low, high in intervals)])
    rows.append(["Pairs", *(len(in_common(pair, SHAPE)[0]) for pair in pairs)])
    return table(["Measure", "SagNet minus ERM", "With RP, minus ERM", "With RP, minus SagNet"], rows)


def shape():
    names = ["One person", "ResNet-50", "CLIP B/32, zero-shot", "SigLIP 2 B/16, zero-shot"]
    rows = [
        [name, found["readout"], percent(found["shape_bias"]), " to ".join(map(percent, found["interval"]))]
        for name, found in zip(names, read("shape_bias/shape-bias.json"), strict=True)
    ]
    for method, name in METHODS.items():
        (biases,) = in_common([method], SHAPE)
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
    rows = [
        ["PACS", "`pacs/siglip2`", accuracies("pacs/siglip2").values()],
        ["Office-31", "`office_31/siglip2`", accuracies("office_31/siglip2").values()],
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
