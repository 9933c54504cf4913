"""Score a run by domain and class. Writes its predictions, its confusion matrices and a page of its mistakes."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, overrides
from sagnet_rp.runs.result import counts_in_words
from sagnet_rp.settings.data import EvaluateSettings

SCORES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "macro_f1": "macro f1", "auc": "AUC"}


def main(argv: Sequence[str]) -> None:
    parser = command_parser("evaluate", __doc__)
    parser.add_argument("run", type=Path, help="A finished run folder.")
    parser.add_argument(
        "--out", type=Path, help="The folder for the files; by default RUN, or RUN/evaluations/ID for other images."
    )
    parser.add_argument("--plot", type=Path, help="The image; by default confusion.png in that folder.")
    parser.add_argument("--all-labels", action="store_true", help="Look for wrong labels in all training images.")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
    add_settings(parser, EvaluateSettings)
    args = parser.parse_args(argv)

    from sagnet_rp.deploy.evaluate import evaluate

    options = {name: getattr(args, name) for name in ("out", "plot", "all_labels", "device")}
    found = evaluate(args.run, *args.config, **options, **overrides(args))
    if args.json:
        print_json(asdict(found))
        return
    rows = [["", *found.roles.values()]]
    for name in found.classes:
        rows.append([name, *(percent(shares[name]) for shares in found.class_accuracy.values())])
    for name, title in SCORES.items():
        rows.append([f"= {title}", *(percent(scores.get(name)) for scores in found.scores.values())])
    rows.append(["= images", *map(str, found.images.values())])

    notes = [f"Source validation: {percent(found.val_accuracy)}%."] if found.source_accuracy else []
    notes += [found.outlook, *counts_in_words(found.left_out, found.copies)]
    for domain, share in found.unseen_accuracy.items():
        notes.append(
            f"On the {found.unseen_images[domain]} images of {domain} that adapting did not see: {percent(share)}%."
        )
    files = {"Page": found.report, "Predictions": found.predictions, "Confusion matrices": found.plot}
    notes += [f"{name}: {path}" for name, path in (files | {"Kept for report": found.kept}).items() if path]
    print_table(["Accuracy %", *found.roles], rows, notes=notes)
