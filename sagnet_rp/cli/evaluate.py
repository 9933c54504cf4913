"""Accuracy of a run by domain and class, and a picture of its confusion matrices."""

from collections.abc import Sequence
from pathlib import Path

from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import command_parser


def main(argv: Sequence[str]) -> None:
    parser = command_parser("evaluate", __doc__)
    parser.add_argument("run", type=Path, help="A finished run folder.")
    parser.add_argument("--data.root", dest="root", type=Path, help="Where the data is; by default where it was.")
    parser.add_argument(
        "--data.target", dest="targets", nargs="+", default=[], help="Score all images of these domains instead."
    )
    parser.add_argument("--plot", type=Path, help="The picture; by default RUN/confusion.png.")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
    args = parser.parse_args(argv)

    from sagnet_rp.deploy.evaluate import evaluate
    from sagnet_rp.training.scores import domain_scores

    evaluation = evaluate(args.run, args.root, args.targets, args.device)
    plot = args.plot or args.run / "confusion.png"
    found = {**evaluation.summary(), **evaluation.details(), "plot": str(plot)}
    if args.json:
        print_json(found)
    else:
        confusions = evaluation.val | evaluation.target
        scores = [domain_scores(confusion) for confusion in confusions.values()]
        rows = [
            [name, *(percent(shares[name]) for shares in found["class_accuracy"].values())] for name in found["classes"]
        ]
        rows += [[f"= {name.replace('_', ' ')}", *(percent(score[name]) for score in scores)] for name in scores[0]]
        rows.append(["= images", *(int(confusion.sum()) for confusion in confusions.values())])
        header = [f"{name}\n{'held out' if name in evaluation.target else 'validation'}" for name in confusions]
        notes = [f"Source validation: {percent(found['val_accuracy'])}%."] if evaluation.val else []
        print_table(["Accuracy %", *header], rows, notes=[*notes, f"Confusion matrices: {plot}"])
    evaluation.plot(plot)
