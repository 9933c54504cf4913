"""Train one model. The same command resumes a run that was cut off."""

from collections.abc import Sequence

from sagnet_rp.cli.output import percent, print_json, print_lines, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, overrides
from sagnet_rp.files.progress import notice
from sagnet_rp.runs.config import run_settings
from sagnet_rp.runs.result import RunResult, counts_in_words
from sagnet_rp.settings.train import SweepMarks, TrainSettings


def main(argv: Sequence[str]) -> None:
    parser = command_parser("train", __doc__)
    add_settings(parser, TrainSettings, without=[f"sweep.{name}" for name in SweepMarks.model_fields])
    args = parser.parse_args(argv)
    settings = run_settings(args.config, overrides(args))

    from sagnet_rp.experiments.one_run import run_training

    run = run_training(settings)
    if args.json:
        print_json(run.model_dump())
    else:
        metric = run.selection_metric.replace("_", " ")
        rows = [[name, "validation", percent(value)] for name, value in run.source_accuracy.items()]
        rows += [["mean of sources", "validation", percent(run.val_accuracy)]] if rows else []
        rows += [[name, run.target_roles[name], percent(value)] for name, value in run.target_accuracy.items()]
        unseen = (run.adaptation or {}).get("unseen_accuracy", {})
        rows += [[name, "target, not seen", percent(value)] for name, value in unseen.items()]
        data = " on the demo set" if settings.data.name == "demo" and not settings.data.root else ""
        score = f": {metric} {percent(run.val_scores[run.selection_metric])}%" if run.val_scores else ""
        notes = [f"{_model_in_words(run, settings)}{score}. Run folder: {run.folder}"]
        notes = [*counts_in_words(run.left_out, run.copies), *notes]
        if rows:
            print_table(["Domain", "Images", "Accuracy %"], rows, f"{run.method}{data}, seed {run.seed}", notes)
        else:
            print_lines(*notes)
    for warning in run.warnings:
        notice(f"warning: {warning}.")


def _model_in_words(run: RunResult, settings: TrainSettings) -> str:
    """Return which model the run kept, for its summary."""
    if settings.model.tuning == "zero_shot":
        return "The class names alone"
    if not run.probe:
        rule = "the last" if run.selection == "last_step" else "chosen by source validation"
        return f"Step {run.selected_step}, {rule}"
    if run.probe["penalty"] is None:
        return "A linear discriminant"
    return f"A probe with penalty {run.probe['penalty']:g}"
