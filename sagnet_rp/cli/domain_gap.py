"""The proxy A-distance between each pair of domains, from a linear SVM on a model's penultimate features."""

from collections.abc import Sequence

from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, read_settings
from sagnet_rp.cli.shape_bias import MODEL_HELP
from sagnet_rp.settings.analysis import DomainGapSettings


def main(argv: Sequence[str]) -> None:
    parser = command_parser("domain-gap", __doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL", help=f"{MODEL_HELP}.")
    add_settings(parser, DomainGapSettings)
    args = parser.parse_args(argv)
    settings = read_settings(args, DomainGapSettings)

    from sagnet_rp.analysis.domain_gap import PLOT, compare_domain_gap

    results = compare_domain_gap(args.models, settings)
    if args.json:
        print_json(results)
        return
    rows = []
    for result in results:
        for pair in result["pairs"]:
            domains = f"{pair['first']} / {pair['second']}"
            rows.append([result["model"], domains, percent(pair["error"]), f"{pair['a_distance']:.2f}"])
        if len(result["pairs"]) > 1:
            rows.append([result["model"], "mean", "", f"{result['a_distance']:.2f}"])
    first = results[0]
    matched = f"matched over {len(first['matched_classes'])} classes" if first["matched_classes"] else "of any class"
    print_table(
        ["model", "domains", "error e %", f"A-distance {first['formula']}"],
        rows,
        title=f"{first['images']} images a domain, {matched}, at {first['size']} px; {first['folds']} folds",
        notes=[f"0 is chance, and 2 is no overlap. The image is {settings.out / PLOT}."],
    )
