"""The algorithm that a run's settings name."""

from sagnet_rp import algorithms
from sagnet_rp.algorithms.base import Algorithm
from sagnet_rp.errors import UserError
from sagnet_rp.layers.plugin import Plugin
from sagnet_rp.settings.plugins import AlgorithmSettings
from sagnet_rp.settings.ranges import Range, read_range


def load_algorithm(settings: AlgorithmSettings) -> Plugin:
    shipped = {name.lower(): getattr(algorithms, name) for name in algorithms.__all__}
    if settings.class_name.isidentifier() and settings.class_name not in shipped:
        raise UserError(
            f"algorithm: unknown algorithm {settings.class_name!r}; choose from {', '.join(sorted(shipped))}, "
            "or give your own as file.py:Class"
        )
    plugin = Plugin("algorithm", settings, Algorithm, shipped.get(settings.class_name))
    if plugin.kind.forward is Algorithm.forward:
        raise UserError(f"algorithm: {plugin.kind.__name__} needs a forward(batch, network) method")
    return plugin


def declared_ranges(settings: AlgorithmSettings) -> dict[str, Range]:
    """The algorithm's own search ranges, under the dotted names of their settings."""
    declared = load_algorithm(settings).kind.search
    return {f"algorithm.args.{name}": read_range(given) for name, given in declared.items()}
