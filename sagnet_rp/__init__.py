"""Image classifiers that hold up in styles they never saw. The names in `__all__` are the public interface."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "adain": "matching",
    "efdm": "matching",
    "RandomProjection": "rp",
    "StyleRandomization": "sagnet.randomization",
    "ContentRandomization": "sagnet.randomization",
    "SagNet": "sagnet.network",
    "Layer": "layers.base",
    "Algorithm": "algorithms.base",
    "train": "experiments.one_run",
    "UserError": "errors",
    "load_model": "models.classifier",
    "shape_bias": "analysis.shape_bias",
    "domain_gap": "analysis.domain_gap",
    "Stylizer": "stylization.stylizer",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
