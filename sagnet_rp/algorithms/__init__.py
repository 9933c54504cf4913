"""The shipped algorithms. A config names each in lower case; docs/algorithms.md adds a user's own."""

from sagnet_rp.algorithms.coral import CORAL
from sagnet_rp.algorithms.dann import CDANN, DANN
from sagnet_rp.algorithms.erm import ERM
from sagnet_rp.algorithms.fishr import Fishr
from sagnet_rp.algorithms.groupdro import GroupDRO
from sagnet_rp.algorithms.irm import IRM
from sagnet_rp.algorithms.miro import MIRO
from sagnet_rp.algorithms.mixup import Mixup
from sagnet_rp.algorithms.mmd import MMD
from sagnet_rp.algorithms.rsc import RSC
from sagnet_rp.algorithms.sd import SD
from sagnet_rp.algorithms.vrex import VREx

__all__ = ["CDANN", "CORAL", "DANN", "ERM", "IRM", "MIRO", "MMD", "RSC", "SD", "Fishr", "GroupDRO", "Mixup", "VREx"]
