"""Train ERM and SagNet on generated shapes, with no download, and compare their accuracy and shape bias."""

from collections.abc import Sequence
from pathlib import Path

from sagnet_rp.cli.adversary_study import NOT_FLAGS, accuracy_cells, accuracy_columns
from sagnet_rp.cli.output import print_json, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, overrides
from sagnet_rp.cli.shape_bias import CUE_COLUMNS, cue_cells
from sagnet_rp.settings.train import TrainSettings


def main(argv: Sequence[str]) -> None:
    parser = command_parser("demo", __doc__)
    parser.add_argument("--out", type=Path, default="runs/demo", help="Folder for the two runs and the plot.")
    add_settings(parser, TrainSettings, without=(*NOT_FLAGS, "data.root", "data.name"))
    args = parser.parse_args(argv)
    out = args.out.expanduser()

    from sagnet_rp.analysis.shape_bias import PLOT
    from sagnet_rp.experiments.adversary_study import beside_erm, run_demo

    rows = run_demo(beside_erm(["demo", "sagnet", *args.config], overrides(args), {"sagnet": {}}, out), out)
    if args.json:
        print_json(rows)
        return
    columns = [[*accuracy_cells(row), *cue_cells(row)] for row in rows]
    print_table(
        ["", "ERM", "SagNet"],
        zip([*accuracy_columns(rows[0]), *CUE_COLUMNS], *columns, strict=True),
        title=f"Generated shapes, one seed; shape bias by the direct readout at {rows[0]['size']} px",
        notes=[f"This shows the tools at work, and is no benchmark. The plot is {out / PLOT}."],
    )
