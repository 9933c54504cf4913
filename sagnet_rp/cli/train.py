"""Train one model. The same command resumes a run that was cut off."""

from collections.abc import Sequence

from sagnet_rp.allocator import keep_freed_memory
from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, read_settings
from sagnet_rp.settings.train import TrainSettings


def main(argv: Sequence[str]) -> None:
    parser = command_parser("train", __doc__)
    add_settings(parser, TrainSettings, without=("sweep.grid", "sweep.tuning_for"))
    args = parser.parse_args(argv)
    settings = read_settings(args, TrainSettings)
    keep_freed_memory()

    from sagnet_rp.analysis.callback import watchers
    from sagnet_rp.training.plan import RunPlan
    from sagnet_rp.training.run import run_plan

    plan = RunPlan.make(settings)
    result = run_plan(plan, watchers)
    if args.json:
        return print_json(result.model_dump())
    rows = [[name, "validation", percent(value)] for name, value in result.source_accuracy.items()]
    rows.append(["mean of sources", "validation", percent(result.val_accuracy)])
    rows += [[name, "held out", percent(value)] for name, value in result.target_accuracy.items()]
    data = " on the demo set" if settings.data.name == "demo" and not settings.data.root else ""
    rule = "the last" if result.selection == "last_step" else f"chosen by source validation ({result.selection_metric})"
    notes = [f"Step {result.selected_step}, {rule}. Run folder: {plan.folder.path}"]
    print_table(["Domain", "Images", "Accuracy %"], rows, f"{result.method}{data}, seed {result.seed}", notes)
