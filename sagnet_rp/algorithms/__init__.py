"""The shipped algorithms. A config names each in lower case; docs/algorithms.md adds a user's own."""

from sagnet_rp.algorithms.base import ERM, Algorithm
from sagnet_rp.algorithms.coral import CORAL
from sagnet_rp.algorithms.dann import CDAN, CDANN, DANN
from sagnet_rp.algorithms.eqrm import EQRM
from sagnet_rp.algorithms.fact import FACT
from sagnet_rp.algorithms.fish import Fish
from sagnet_rp.algorithms.fishr import Fishr
from sagnet_rp.algorithms.groupdro import GroupDRO
from sagnet_rp.algorithms.irm import IRM
from sagnet_rp.algorithms.miro import MIRO
from sagnet_rp.algorithms.mixup import Mixup
from sagnet_rp.algorithms.mldg import MLDG
from sagnet_rp.algorithms.mmd import MMD
from sagnet_rp.algorithms.mme import MME
from sagnet_rp.algorithms.rsc import RSC
from sagnet_rp.algorithms.sagm import SAGM
from sagnet_rp.algorithms.sd import SD
from sagnet_rp.algorithms.vrex import VREx
from sagnet_rp.errors import UserError
from sagnet_rp.layers.plugin import Plugin
from sagnet_rp.settings.plugins import AlgorithmSettings, Range, read_range

__all__ = [
    "CDAN",
    "CDANN",
    "CORAL",
    "DANN",
    "EQRM",
    "ERM",
    "FACT",
    "IRM",
    "MIRO",
    "MLDG",
    "MMD",
    "MME",
    "RSC",
    "SAGM",
    "SD",
    "Fish",
    "Fishr",
    "GroupDRO",
    "Mixup",
    "VREx",
]


def load_algorithm(settings: AlgorithmSettings) -> Plugin:
    shipped = {name.lower(): globals()[name] for name in __all__}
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
