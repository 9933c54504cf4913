"""GroupDRO (Sagawa et al. 2020)."""

from typing import ClassVar

import torch
from torch import Tensor

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked
from sagnet_rp.settings.plugins import LogUniform


class GroupDRO(Algorithm):
    """The sum of q_d R_d over the sources' risks. Each batch multiplies q_d by exp(eta R_d), and normalises q."""

    search: ClassVar = {"eta": LogUniform(1e-3, 1e-1)}
    log_shares: Tensor
    compares_domains = True

    def __init__(self, sources: int, eta: float = 0.01) -> None:
        super().__init__()
        self.eta = checked("eta", eta)
        self.register_buffer("log_shares", torch.zeros(sources))  # a share that underflowed could never grow again

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        risks = batch.risks(network(batch.images).logits)
        self.log_shares.copy_((self.log_shares + self.eta * risks.detach()).log_softmax(0))
        return {"content": (self.log_shares.exp() * risks).sum()}
