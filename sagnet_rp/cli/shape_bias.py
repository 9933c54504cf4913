"""How often models decide by shape rather than texture, on images where the two conflict (Geirhos et al. 2019)."""

from collections.abc import Sequence
from typing import Any

from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, read_settings
from sagnet_rp.settings.analysis import READOUT_NOTES, ShapeBiasSettings

MODEL_HELP = "A run folder, timm:NAME, or timm:NAME=FILE with a checkpoint of your own"
CUE_COLUMNS = ("shape %", "texture %", "shape bias % (95% interval)")


def main(argv: Sequence[str]) -> None:
    parser = command_parser("shape-bias", __doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL", help=f"{MODEL_HELP}; or a CSV of recorded decisions.")
    add_settings(parser, ShapeBiasSettings)
    args = parser.parse_args(argv)
    settings = read_settings(args, ShapeBiasSettings)

    from sagnet_rp.analysis.shape_bias import PLOT, compare_shape_bias

    results = compare_shape_bias(args.models, settings)
    if args.json:
        print_json(results)
        return
    counts = ("shape", "texture", "trials")
    print_table(
        ["model", "readout", "px", *CUE_COLUMNS, *counts],
        [
            [row["model"], row["readout"], row["size"] or "-", *cue_cells(row), *(row[name] for name in counts)]
            for row in results
        ],
        notes=[*readout_notes(results), f"The plot is {settings.out / PLOT}, with the networks' decisions beside it."],
    )


def cue_cells(figures: dict[str, Any]) -> list[str]:
    """Shape accuracy, texture accuracy, and shape bias with its interval."""
    interval = " ({} to {})".format(*map(percent, figures["interval"])) if figures["interval"] else ""
    accuracies = [percent(figures[f"{cue}_accuracy"]) for cue in ("shape", "texture")]
    return [*accuracies, percent(figures["shape_bias"]) + interval]


def readout_notes(results: Sequence[dict[str, Any]]) -> list[str]:
    used = {figures["readout"] for figures in results}
    return [note for readout, note in READOUT_NOTES.items() if readout in used]
