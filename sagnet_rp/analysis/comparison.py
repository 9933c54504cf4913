"""ERM beside SagNet, from one config: the runs of the demo and of the adversary study."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sagnet_rp.analysis.callback import watchers
from sagnet_rp.analysis.models import open_model
from sagnet_rp.analysis.readouts import StimulusViews, Viewing
from sagnet_rp.analysis.shape_bias import PLOT, draw, write_decisions
from sagnet_rp.data.cue_conflict import find_stimuli
from sagnet_rp.data.demo import demo_stimuli
from sagnet_rp.errors import UserError
from sagnet_rp.hardware import pick_device
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.run import run_plan
from sagnet_rp.training.run_folder import RunResult


def train_each(runs: Mapping[str, TrainSettings]) -> dict[str, RunResult]:
    """Finished runs are kept, and cut-off ones resume. A folder that holds another run is refused before any trains."""
    plans = {name: RunPlan.make(settings) for name, settings in runs.items()}
    for plan in plans.values():
        plan.folder.check(plan.settings, plan.inputs)
        trainer = plan.settings.trainer
        if trainer.devices * trainer.nodes > 1 and not plan.folder.result.exists():
            raise UserError(
                f"this command trains on one device. For more, make {plan.folder.path} with `sagnet-rp train` first"
            )
    return {name: run_plan(plan, watchers) for name, plan in plans.items()}


def run_demo(runs: Mapping[str, TrainSettings], out: Path) -> list[dict[str, Any]]:
    """Each run's accuracy, and its shape bias on the demo's own cue-conflict images."""
    shared = next(iter(runs.values()))
    views = StimulusViews(find_stimuli(demo_stimuli()), shared.data.size, batch_size=64)
    rows, scores = [], []
    for name, result in train_each(runs).items():
        observer = replace(open_model(str(runs[name].out), pick_device(shared.trainer.device)), name=name)
        scores.append(Viewing(observer, views).score("direct"))
        write_decisions(scores[-1], out)
        rows.append(scores[-1].figures() | result.model_dump(include={"method", "val_accuracy", "target_accuracy"}))
    draw(scores, out / PLOT)
    return rows
