"""Empirical risk minimisation."""

from torch import Tensor

from sagnet_rp.algorithms.base import Algorithm, Batch, Network


class ERM(Algorithm):
    """The mean cross-entropy, and nothing else."""

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        return {"content": batch.cross_entropy(network(batch.images).logits)}
