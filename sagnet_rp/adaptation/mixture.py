"""A linear head for a new site, from a mixture of Gaussians that is fitted to the site's features.

The classes share one covariance, so the mixture's classifier is linear. Its prior is the sources' class statistics. The
fit starts from the model's own answers, and so assumes nothing about the site's mix of classes.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from sagnet_rp.models.statistics import ClassStatistics, Head, discriminant, shrunk

ROUNDS = 10
SHARPNESS = 8
"""The deviation of the logits at the class means, when images are assigned to classes."""
SHRINKAGE = 0.4
PRIOR_IMAGES = 20
"""The sources' mean of a class counts for this many of the site's images."""
SITE_WEIGHT = 0.5
"""The share of the site's own covariance in the mixture's."""
LABEL_WEIGHT = 10
"""A labelled image counts for this many unlabelled ones."""
ATTRACTION = 1.5
"""The power of a class's share in an image's assignment, at a site that the model takes for one of a single class."""
HEAD_WEIGHT, HEAD_LABELS = 0.4, 3
"""The say that the trained head keeps, and the labels of each class that halve it."""


@dataclass(frozen=True)
class SiteFeatures:
    """A site's images, as the fit needs them."""

    features: Tensor
    """`(N, D)`, the mean over each image's views."""
    scatter: Tensor
    """`(D, D)`, the covariance of all views of all images."""
    labels: Tensor
    """`(N,)`, and -1 where an image has none."""

    @classmethod
    def of(cls, views: Tensor, labels: Tensor) -> "SiteFeatures":
        features = views.mean(1)
        centred = (views - features.mean(0)).flatten(0, 1)
        return cls(features, centred.T @ centred / len(centred), labels)

    def covariance_within(self, assignments: Tensor, means: Tensor) -> Tensor:
        """Return the covariance of the views about the `means` of the classes that they are softly assigned to."""
        centre = self.features.mean(0)
        offsets = means - centre
        cross = offsets.T @ (assignments.T @ (self.features - centre)) / len(assignments)
        between = offsets.T @ (offsets * assignments.mean(0)[:, None])
        return self.scatter - cross - cross.T + between


def fit_to_site(
    head: Head, sources: ClassStatistics | None, views: Tensor, labels: Tensor, shares: Tensor | None = None
) -> tuple[Head, ClassStatistics]:
    """Return the head and the class statistics for a site whose images have the features `views`, `(N, V, D)`.

    `labels` is -1 for an image without one. `shares` are those of the classes at the site, if they are known.
    """
    site = SiteFeatures.of(views, labels)
    classes = len(head.bias)
    prior = sources or implied_statistics(head, site)
    spread = head.spread_at(prior.means)
    head = head.scaled(1 / spread)
    directions = discriminant(prior.means, prior.covariance, SHRINKAGE).weight

    # Without the sources' statistics the prior is a guess, so the trained head stays in place and has more say.
    head_weight = HEAD_WEIGHT if sources else 1.5 * HEAD_WEIGHT
    head_weight /= 1 + int((labels >= 0).sum()) / (HEAD_LABELS * classes)

    assignments = one_hot(head(site.features).argmax(1), classes).to(views)
    if shares is not None:
        assignments = assign(SHARPNESS * head(site.features), shares)
    # Large classes attract images only as far as the model's own mix is uneven, or they would swallow the small ones.
    first_mix = assignments.sum(0) + 1
    attraction = ATTRACTION * (1 - evenness(first_mix)) ** 2
    rigidity = (2 / effective_classes(first_mix)) ** 2

    for number in range(ROUNDS):
        assignments[labels >= 0] = one_hot(labels[labels >= 0], classes).to(views)
        weighted = assignments * torch.where(labels >= 0, LABEL_WEIGHT, 1)[:, None]
        counts = weighted.sum(0)
        site_means = weighted.T @ site.features / counts.clamp_min(1e-6)[:, None]
        trust = counts / (counts + PRIOR_IMAGES)

        # The first round only moves all classes together, since the model's own answers may be far off.
        move = Move.between(prior.means, site_means, trust if number else counts, directions, rigidity, len(views))
        statistics = ClassStatistics(move(prior.means), prior.covariance)
        if number:
            means = statistics.means.lerp(site_means, trust[:, None])
            covariance = prior.covariance.lerp(site.covariance_within(assignments, site_means), SITE_WEIGHT)
            statistics = ClassStatistics(means, covariance)

        mixture = discriminant(statistics.means, statistics.covariance, SHRINKAGE)
        mixture = mixture.scaled(1 / mixture.spread_at(statistics.means))
        trained = move.of_head(head) if sources or shares is not None else head
        fitted = mixture.toward(trained, head_weight)

        logits = SHARPNESS * fitted(site.features) + attraction * (assignments.sum(0) + 1).log()
        assignments = logits.softmax(1) if shares is None else assign(logits, shares)
    return fitted.scaled(spread), statistics


@dataclass(frozen=True)
class Move:
    """The map x ↦ end + scale (x - start), which takes the sources' class means nearest to the site's."""

    start: Tensor
    end: Tensor
    scale: Tensor

    @classmethod
    def between(
        cls, means: Tensor, site_means: Tensor, weights: Tensor, directions: Tensor, rigidity: float, images: int
    ) -> "Move":
        """Fit it by least squares along the discriminant's `directions`, with each class counting for its weight.

        Classes mostly lie closer together at a new site. A site of one class cannot show that, so the scale is held
        toward 1 by `rigidity` times the evidence that an even mix gives.
        A handful of images cannot show the whole offset either.
        """
        weights = weights / weights.sum()
        start = weights @ means
        end = weights @ site_means
        measure = weights[:, None] * (directions - weights @ directions)
        held = rigidity * ((means - means.mean(0)) * directions).sum(1).mean().clamp_min(1e-12)
        scale = (((site_means - end) * measure).sum() + held) / (((means - start) * measure).sum() + held)
        return cls(start, start.lerp(end, images / (images + 2)), scale.clamp(0.1, 2))

    def __call__(self, points: Tensor) -> Tensor:
        return self.end + self.scale * (points - self.start)

    def of_head(self, head: Head) -> Head:
        """Return the head that gives a moved point the logits that `head` gave the point."""
        weight = head.weight / self.scale
        return Head(weight, head(self.start) - weight @ self.end)


def effective_classes(mix: Tensor) -> float:
    """Return how many equally common classes would be as diverse as this mix of counts or shares."""
    return float(mix.sum() ** 2 / mix.square().sum())


def evenness(mix: Tensor) -> float:
    """Return 0 for a mix of one class, and 1 for one with all classes alike."""
    return max(0.0, effective_classes(mix) - 1) / (len(mix) - 1)


def assign(logits: Tensor, shares: Tensor) -> Tensor:
    """Return the probabilities nearest to those of `logits` whose mean over the images is `shares` (Sinkhorn)."""
    wanted = shares.clamp_min(1e-6).log() + torch.tensor(len(logits)).log()
    for _ in range(100):
        logits = logits.log_softmax(1)
        logits = logits + wanted - logits.logsumexp(0)
    return logits.softmax(1)


def implied_statistics(head: Head, site: SiteFeatures) -> ClassStatistics:
    """Return statistics whose discriminant is `head`, for a model that kept none of its sources.

    The covariance S is the site's, within the head's own answers. The means are then m_k = c + t S w_k. The scale t
    gives the site's images their mean margin, and the centre c is the site's, moved until the biases agree.
    """
    weight = head.weight - head.weight.mean(0)
    bias = head.bias - head.bias.mean()
    logits = Head(weight, bias)(site.features)
    answers = one_hot(logits.argmax(1), len(bias)).to(logits)
    covariance = site.covariance_within(answers, answers.T @ site.features / answers.sum(0).clamp_min(1)[:, None])
    covariance.diagonal().add_(1e-6 * site.features.square().mean() + 1e-12)  # one image has none

    directions = weight @ shrunk(covariance, SHRINKAGE)
    gram = (directions @ weight.T).double()
    lengths = gram.diagonal()
    margins = (lengths[:, None] + lengths - 2 * gram).mean(1) / 2
    scale = logits.amax(1).mean() / (answers.double() @ margins).mean().clamp_min(1e-30)

    logits_at_centre = -scale * (lengths - lengths.mean()) / 2
    steps = torch.linalg.pinv(gram, rtol=1e-5, hermitian=True) @ (logits_at_centre - logits.mean(0))
    centre = site.features.mean(0) + steps.to(directions) @ directions
    return ClassStatistics(centre + scale.to(directions) * directions, covariance)
