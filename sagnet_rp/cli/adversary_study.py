"""Train ERM, and SagNet at several adversarial weights, and plot their shape bias and domain gap."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sagnet_rp.allocator import keep_freed_memory
from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, overrides
from sagnet_rp.cli.shape_bias import CUE_COLUMNS, cue_cells, readout_notes
from sagnet_rp.settings.domain_gap import StudySettings
from sagnet_rp.settings.loading import resolve, validate
from sagnet_rp.settings.train import TrainSettings

WEIGHT = "model.adversary.weight"
NOT_FLAGS = ("method", "out", "sweep.grid", "sweep.tuning_for")


def main(argv: Sequence[str]) -> None:
    parser = command_parser("adversary-study", __doc__)
    parser.add_argument("--out", type=Path, default="runs/adversary-study", help="Folder for the runs and the plot.")
    for name, field in StudySettings.model_fields.items():
        nargs = "+" if name == "weights" else None
        parser.add_argument(f"--{name}", nargs=nargs, metavar="X", default=argparse.SUPPRESS, help=field.description)
    add_settings(parser, TrainSettings, without=(*NOT_FLAGS, WEIGHT))
    args = parser.parse_args(argv)
    settings = validate(StudySettings, {k: v for k, v in vars(args).items() if k in StudySettings.model_fields})
    out = args.out.expanduser()
    variants = {f"sagnet-{weight:.12g}": {WEIGHT: weight} for weight in sorted(settings.weights)}
    runs = beside_erm(args.config, overrides(args), variants, out)
    keep_freed_memory()

    from sagnet_rp.analysis.adversary_study import PLOT, adversary_study

    rows = adversary_study(runs, settings, out)
    if args.json:
        print_json(rows)
        return
    cues = rows[0]["cues"]
    print_table(
        ["run", *accuracy_columns(rows[0]), "clipped steps %", *CUE_COLUMNS, "triplet %", *rows[0]["a_distance"]],
        [
            [
                row["run"],
                *accuracy_cells(row),
                percent(row["clipped_share"]),
                *cue_cells(row["cues"]),
                percent(row["triplet"] and row["triplet"]["shape_bias"]),
                *(f"{distance:.2f}" for distance in row["a_distance"].values()),
            ]
            for row in rows
        ],
        title=f"Seed {rows[0]['seed']}; readout {cues['readout']} at {cues['size']} px",
        notes=[*readout_notes([cues]), f"The last columns are A-distances, 2(1 - 2e). The plot is {out / PLOT}."],
    )


def beside_erm(
    configs: Sequence[str], flags: Mapping[str, Any], variants: Mapping[str, Mapping[str, Any]], out: Path
) -> dict[str, TrainSettings]:
    """ERM and then each variant of the config, each with a folder of its name. No flag gives ERM a part of SagNet."""
    plain = {"model.sr.enabled": False, WEIGHT: 0, "out": out / "erm"}
    return {"erm": resolve(TrainSettings, [*configs, "erm"], {**flags, **plain})} | {
        name: resolve(TrainSettings, configs, {**flags, **changes, "out": out / name})
        for name, changes in variants.items()
    }


def accuracy_columns(row: Mapping[str, Any]) -> list[str]:
    return ["validation %", *(f"{domain} (held out) %" for domain in row["target_accuracy"])]


def accuracy_cells(row: Mapping[str, Any]) -> list[str]:
    return [percent(row["val_accuracy"]), *map(percent, row["target_accuracy"].values())]
