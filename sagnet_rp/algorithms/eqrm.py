"""Empirical quantile risk minimisation, EQRM (Eastwood et al. 2022)."""

from typing import ClassVar

import torch
from torch import Tensor

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked
from sagnet_rp.settings.plugins import LogUniform, Uniform

HALVINGS = 32


class EQRM(Algorithm):
    """Minimises a quantile of the sources' risks, after training as ERM for the first `warmup` of the run.

    Adam then starts afresh, at `late_rate` times the run's rate. The default makes DomainBed's 5e-5 its 1e-6.
    """

    search: ClassVar = {
        "quantile": Uniform(0.5, 0.99),
        "warmup": LogUniform(0.063, 0.63),
        "late_rate": LogUniform(0.002, 0.2),
    }
    compares_domains = True

    def __init__(self, quantile: float = 0.75, warmup: float = 0.5, late_rate: float = 0.02) -> None:
        super().__init__()
        self.quantile = checked("quantile", quantile, 1)
        self.warmup = checked("warmup", warmup, 1)
        self.late_rate = checked("late_rate", late_rate)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        risks = batch.risks(network(batch.images).logits)
        if batch.step < round(self.warmup * batch.steps):
            return {"content": risks.mean()}
        return {"content": risks.mean(), "eqrm": kernel_quantile(risks, self.quantile) - risks.mean()}

    def restarts_optimizer(self, step: int, steps: int) -> bool:
        return 0 < step == round(self.warmup * steps)

    def rate_share(self, step: int, steps: int) -> float:
        return 1.0 if step < round(self.warmup * steps) else self.late_rate


def kernel_quantile(values: Tensor, quantile: float) -> Tensor:
    """Return the x at which mean Φ((x - values) / h) is `quantile`, for the bandwidth h = 1.06 std n^(-1/5).

    Bisection finds it. One Newton step from there changes nothing, and has the root's gradient.
    """
    bandwidth = 1.06 * (values.var() + 1e-12).sqrt() * len(values) ** -0.2
    with torch.no_grad():
        low, high = values.min() - 6 * bandwidth, values.max() + 6 * bandwidth
        for _ in range(HALVINGS):
            root = (low + high) / 2
            is_below = torch.special.ndtr((root - values) / bandwidth).mean() < quantile
            low, high = torch.where(is_below, root, low), torch.where(is_below, high, root)
        density = (-0.5 * ((root - values) / bandwidth) ** 2).exp().mean() / (bandwidth * (2 * torch.pi) ** 0.5)
    excess = torch.special.ndtr((root - values) / bandwidth).mean() - quantile
    return root - (excess - excess.detach()) / density
