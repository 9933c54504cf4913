"""One run, from Python."""

from sagnet_rp.analysis.callback import watchers
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.run import run_plan
from sagnet_rp.training.run_folder import RunResult


def run_training(settings: TrainSettings) -> RunResult:
    """Train, resume, or give a finished run's stored result."""
    return run_plan(RunPlan.make(settings), watchers)
