"""Prints the tables of docs/deploy.md and docs/trust.md from the stored results."""

import json
from pathlib import Path
from statistics import fmean

RESULTS = Path(__file__).parent / "results"
DOMAINS = {"art_painting": "Art", "cartoon": "Cartoon", "photo": "Photo", "sketch": "Sketch"}
ADAPT = {
    "Half of the domain, scored on that half": lambda one: one["adapt"]["seen"],
    "The same, scored on the other half": lambda one: one["adapt"]["unseen"],
    "16 images": lambda one: one["16 images"],
    "64 images of one class": lambda one: one["one class"],
    "96 images of three classes": lambda one: one["three classes"],
}
TRUST = {
    "Accuracy": "accuracy",
    "Estimated accuracy": "estimated_accuracy",
    "Calibration error of `probability`": "raw_error",
    "Calibration error of `confidence`": "calibrated_error",
    "Accuracy of the surest 80%": "accuracy_at_0.8",
    "Accuracy of the surest 50%": "accuracy_at_0.5",
    "`--max-error 0.05`: labels accepted": "coverage_for_0.05",
    "`--max-error 0.05`: wrong among those": "error_for_0.05",
    "`--max-error 0.01`: labels accepted": "coverage_for_0.01",
    "`--max-error 0.01`: wrong among those": "error_for_0.01",
    "Flagged `unknown`": "unknown",
}
WITHHELD = {"AUROC": "auroc", "Its images flagged": "found", "Other images flagged": "false_alarms"}


def table(title, results, rows):
    """A row gives one number for a domain's results, or a pair of them. Only all four domains have a mean."""
    whole = results.keys() == DOMAINS.keys()
    header = [title, *(DOMAINS[domain] for domain in results), *["Mean"] * whole]
    print(f"\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
    for name, numbers in rows.items():
        cells = [numbers(one) for one in results.values()]
        cells += [[fmean(column) for column in zip(*cells, strict=True)]] * whole
        print(f"| {name} | {' | '.join(' → '.join(f'{100 * number:.1f}' for number in cell) for cell in cells)} |")


def adapt_table(title, results):
    table(
        title, results, {name: lambda one, at=at: [at(one)["before"], at(one)["after"]] for name, at in ADAPT.items()}
    )


def trust_table(title, results, part):
    table(title, results, {name: lambda one, key=key: [one[part][key]] for name, key in TRUST.items()})


def read(name):
    return json.loads((RESULTS / name).read_text())


if __name__ == "__main__":
    resnet = {name: read(f"resnet_{name}.json") for name in DOMAINS if (RESULTS / f"resnet_{name}.json").exists()}
    if resnet:
        adapt_table("ResNet-18, given", resnet)
        trust_table("ResNet-18", resnet, "trust")
        trust_table("ResNet-18 after `adapt`", resnet, "trust_adapted")
    adapt_table("CLIP probe, given", read("clip_adapt.json"))
    trust_table("CLIP probe", read("clip.json"), "trust")
    means = {
        name: lambda one, key=key: [fmean(scores[key] for scores in one["withheld"].values())]
        for name, key in WITHHELD.items()
    }
    table("A withheld class", read("clip.json"), means)
