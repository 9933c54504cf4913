"""Image classifiers that hold up in styles they never saw. The names in `__all__` are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = [
    "Algorithm",
    "Choice",
    "ContentRandomization",
    "Layer",
    "LogUniform",
    "RandomProjection",
    "Run",
    "SagNet",
    "Stage",
    "StyleRandomization",
    "Stylizer",
    "Uniform",
    "UserError",
    "adain",
    "adapt",
    "auto",
    "certify",
    "derive",
    "domain_gap",
    "efdm",
    "evaluate",
    "export",
    "label",
    "load_model",
    "predict",
    "report",
    "shape_bias",
    "sweep",
    "train",
]

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "train": "experiments.one_run",
    "Run": "experiments.one_run",
    "derive": "experiments.derive",
    "Stage": "runs.stage",
    "sweep": "experiments.sweep",
    "report": "experiments.report",
    "auto": "experiments.auto",
    "evaluate": "deploy.evaluate",
    "predict": "deploy.predict",
    "adapt": "deploy.adapt",
    "label": "deploy.label",
    "certify": "deploy.certify",
    "export": "deploy.export",
    "load_model": "runs.run",
    "shape_bias": "analysis.shape_bias",
    "domain_gap": "analysis.domain_gap",
    "Algorithm": "algorithms.base",
    "Layer": "layers.base",
    "Uniform": "settings.plugins",
    "LogUniform": "settings.plugins",
    "Choice": "settings.plugins",
    "SagNet": "sagnet.network",
    "StyleRandomization": "sagnet.randomization",
    "ContentRandomization": "sagnet.randomization",
    "RandomProjection": "rp",
    "adain": "matching",
    "efdm": "matching",
    "Stylizer": "stylization.stylizer",
    "UserError": "errors",
}

if TYPE_CHECKING:
    from sagnet_rp.algorithms.base import Algorithm
    from sagnet_rp.analysis.domain_gap import domain_gap
    from sagnet_rp.analysis.shape_bias import shape_bias
    from sagnet_rp.deploy.adapt import adapt
    from sagnet_rp.deploy.certify import certify
    from sagnet_rp.deploy.evaluate import evaluate
    from sagnet_rp.deploy.export import export
    from sagnet_rp.deploy.label import label
    from sagnet_rp.deploy.predict import predict
    from sagnet_rp.errors import UserError
    from sagnet_rp.experiments.auto import auto
    from sagnet_rp.experiments.derive import derive
    from sagnet_rp.experiments.one_run import Run, train
    from sagnet_rp.experiments.report import report
    from sagnet_rp.experiments.sweep import sweep
    from sagnet_rp.layers.base import Layer
    from sagnet_rp.matching import adain, efdm
    from sagnet_rp.rp import RandomProjection
    from sagnet_rp.runs.run import load_model
    from sagnet_rp.runs.stage import Stage
    from sagnet_rp.sagnet.network import SagNet
    from sagnet_rp.sagnet.randomization import ContentRandomization, StyleRandomization
    from sagnet_rp.settings.plugins import Choice, LogUniform, Uniform
    from sagnet_rp.stylization.stylizer import Stylizer
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
