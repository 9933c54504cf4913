"""A linear classifier on frozen features: logistic regression, held near a start."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from sagnet_rp.models.backbones import linear_from
from sagnet_rp.models.statistics import Head

SCALE = 100.0
"""CLIP's factor from cosines to logits. Every backbone takes it, so that one range of penalties serves all."""
CURVATURE = 0.005
"""A typical p (1 - p) at the optimum. It shapes the preconditioner, and has no part in the solution."""
ITERATIONS = 500


@dataclass(frozen=True)
class Examples:
    """Features `(N, D)`, with the number of each one's class and domain. `examples[mask]` selects."""

    features: Tensor
    labels: Tensor
    domains: Tensor
    views: Tensor | None = None
    """Further views `(N, V, D)` of each image. They are trained on, and never scored."""

    def __getitem__(self, rows: Tensor) -> Self:
        views = None if self.views is None else self.views[rows]
        return type(self)(self.features[rows], self.labels[rows], self.domains[rows], views)

    def with_views(self) -> "Examples":
        """Each view as an example of its own."""
        if self.views is None:
            return self
        labels, domains = (part.repeat_interleave(1 + self.views.shape[1]) for part in (self.labels, self.domains))
        return Examples(torch.cat([self.features[:, None], self.views], 1).flatten(0, 1), labels, domains)

    def shares(self, balance_classes: bool) -> Tensor:
        """Weights that sum to 1. As in a training batch, domains count equally, and so may each one's classes."""
        cells = self.domains * (int(self.labels.max()) + 1) + self.labels * balance_classes
        weights = 1 / cells.bincount()[cells]
        weights = weights / self.domains.bincount(weights)[self.domains]
        return weights / weights.sum()


@dataclass(frozen=True)
class Anchor:
    """The classifier that a probe starts from and is held near."""

    weight: Tensor
    bias: Tensor
    projection: Tensor | None = None
    """`(E, D)`, into the space that images share with text. With it, `weight` applies to vectors of length 1 there."""


class Space:
    """Where a probe works: the features, through the anchor's projection, over the mean length of all such.

    One fixed length, and not each image's own, lets the result fold into a plain linear layer.
    """

    def __init__(self, features: Tensor, classes: int, start: Anchor | None = None) -> None:
        self.projection = start.projection if start else None
        projected = self._project(features)
        self.length = projected.norm(dim=1).mean().clamp(min=1e-12)
        self.inputs = projected / self.length
        self.weight, self.bias = features.new_zeros(classes, projected.shape[1]), features.new_zeros(classes)
        if start:
            self.weight, self.bias = start.weight * (self.length if self.projection is None else 1), start.bias

    def __call__(self, features: Tensor) -> Tensor:
        return self._project(features) / self.length

    def _project(self, features: Tensor) -> Tensor:
        return features if self.projection is None else linear(features, self.projection)

    def folded(self, weight: Tensor, bias: Tensor) -> Head:
        """Return a classifier in this space as one on the raw features."""
        weight = weight if self.projection is None else weight @ self.projection
        return Head(weight / self.length, bias.clone())

    def starting_head(self) -> Head:
        """Return the classifier that a probe starts from, as one on the raw features."""
        return self.folded(self.weight, self.bias)


class Probe:
    """Minimises the weighted cross-entropy of `(start + SCALE * change) @ z + bias`, plus `penalty * |change|^2`.

    Without an anchor the bias is free. With one it stays, so that the sources' class frequencies do not move it.
    Each `solve` begins where the last one ended, which is quickest from strong penalties to weak.
    """

    def __init__(
        self, examples: Examples, classes: int, start: Anchor | None = None, balance_classes: bool = False
    ) -> None:
        examples = examples.with_views()
        self.space = Space(examples.features, classes, start)
        z, self.labels = self.space.inputs, examples.labels
        self.shares = examples.shares(balance_classes).to(z)
        self.offsets = linear(z, self.space.weight, self.space.bias).T.contiguous()
        self.centre = None if start else self.shares @ z
        z = z if self.centre is None else z - self.centre
        variances, axes = (part.to(z) for part in torch.linalg.eigh((z.T @ (self.shares[:, None] * z)).double()))
        free = z.new_ones(0 if start else 1)  # the bias, as the weight of a constant input
        self.inputs = torch.cat([z, free.expand(len(z), -1)], 1)
        self.held = torch.cat([torch.ones_like(variances), 0 * free])
        self.variances, self.axes = torch.cat([variances.clamp(min=0), free]), torch.block_diag(axes, free.diag())
        self.change = z.new_zeros(classes, len(self.held))

    def solve(self, penalty: float, tolerance: float = 1e-7) -> tuple[Tensor, Tensor]:
        """The weight and the bias in `space`. L-BFGS works in coordinates of about equal curvature.

        It stops at a step that gains less than `tolerance`.
        """
        steepness = (SCALE**2 * CURVATURE * self.variances + 2 * penalty * self.held).sqrt()
        basis, point = (self.axes / steepness).T, self.change @ self.axes * steepness

        def objective() -> Tensor:
            loss, gradient = self._loss(point @ basis, penalty)
            point.grad = gradient @ basis.T
            return loss

        stops: dict[str, Any] = {"max_iter": ITERATIONS, "tolerance_grad": 1e-5, "tolerance_change": tolerance}
        torch.optim.LBFGS([point], history_size=10, line_search_fn="strong_wolfe", **stops).step(objective)
        self.change = point @ basis
        moved = SCALE * self.change
        if self.centre is None:
            return self.space.weight + moved, self.space.bias
        return moved[:, :-1], moved[:, -1] - moved[:, :-1] @ self.centre

    def fit(self, penalty: float, tolerance: float = 1e-7) -> Head:
        """Return the solution, as a classifier on the raw features."""
        return self.space.folded(*self.solve(penalty, tolerance))

    def _loss(self, change: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        """The objective and its gradient. Classes lie along the first axis, where a softmax over a few is quicker."""
        log_p = self.offsets.add(linear(self.inputs, change).T, alpha=SCALE).log_softmax(0)
        truth = self.labels[None]
        loss = penalty * (change * self.held).square().sum() - log_p.gather(0, truth)[0].double() @ self.shares.double()
        errors = log_p.exp_().scatter_add_(0, truth, log_p.new_full(truth.shape, -1)).mul_(self.shares)
        return loss, SCALE * errors @ self.inputs + 2 * penalty * change * self.held


def fit_probe(
    examples: Examples, classes: int, penalty: float, start: Anchor | None = None, balance_classes: bool = False
) -> Head:
    return Probe(examples, classes, start, balance_classes).fit(penalty)


class FeatureHead(nn.Module):
    """A linear adapter and a classifier, with the part of timm's interface that training uses.

    The adapter starts as the identity, and gives losses on features, such as CORAL's, something to move.
    Inputs of length about 1 come as `(B, E, 1, 1)`, like images, and are scaled to entries of about 1.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.gain = math.sqrt(weight.shape[1])
        self.adapter = linear_from({"weight": torch.eye(weight.shape[1])})
        self.classifier = linear_from({"weight": weight / self.gain, "bias": bias.clone()})

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classifier(self.adapter(self.gain * inputs.flatten(1)))

    def get_classifier(self) -> nn.Linear:
        return self.classifier

    def product(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias of the one layer that this amounts to."""
        return self.gain * self.classifier.weight @ self.adapter.weight, self.classifier.bias
