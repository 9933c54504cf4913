"""Train ERM, and SagNet at several adversarial weights, and plot their shape bias and domain gap."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, overrides
from sagnet_rp.cli.shape_bias import CUE_COLUMNS, cue_cells, readout_notes
from sagnet_rp.settings.analysis import StudySettings
from sagnet_rp.settings.loading import validate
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

    from sagnet_rp.experiments.adversary_study import STUDY_PLOT, adversary_study, beside_erm

    rows = adversary_study(beside_erm(args.config, overrides(args), variants, out), settings, out)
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
        notes=[*readout_notes([cues]), f"The last columns are A-distances, 2(1 - 2e). The plot is {out / STUDY_PLOT}."],
    )


def accuracy_columns(row: Mapping[str, Any]) -> list[str]:
    return ["validation %", *(f"{domain} (held out) %" for domain in row["target_accuracy"])]


def accuracy_cells(row: Mapping[str, Any]) -> list[str]:
    return [percent(row["val_accuracy"]), *map(percent, row["target_accuracy"].values())]
