"""The stage that adapts a model to a new site. `adapt`, `auto` and the row `+adapt` of a sweep all run it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from sagnet_rp.adaptation.batch_norm import blend_statistics, clarity, site_shares
from sagnet_rp.adaptation.mixture import evenness, fit_to_site
from sagnet_rp.datasets.identity import contents_of
from sagnet_rp.datasets.labels import class_of
from sagnet_rp.datasets.splits import Split
from sagnet_rp.errors import UserError, about, first_few
from sagnet_rp.evaluation.calibration import Calibration
from sagnet_rp.evaluation.predictions import Predictions, inspect_images, predictions_of
from sagnet_rp.models.classifier import Classifier, Unadapted
from sagnet_rp.runs.stage import Stage

MEASURED = 256  # images that batch norm's statistics are taken from
LABELS_FOR_A_MIX = 20


@dataclass(frozen=True)
class SiteFit:
    """What adapting did."""

    images: int
    labelled: int
    changed: int
    """How many of the images have another label now."""
    batch_norms: int
    """How many layers took in the site's statistics."""
    has_source_statistics: bool
    has_class_shares: bool
    left_out: list[str] = field(repr=False)
    """A line for each file that is unreadable, blank or noise."""
    before: Predictions = field(repr=False)
    after: Predictions = field(repr=False)

    def record(self) -> dict[str, int]:
        """Return the numbers that a result keeps."""
        return {name: value for name, value in vars(self).items() if isinstance(value, int)}

    def sentences(self) -> list[str]:
        lines = [f"{self.batch_norms} batch norms took in the site's statistics."] if self.batch_norms else []
        labels = f", {self.labelled} of them with labels" if self.labelled else ""
        mix = ", at the given shares of the classes" if self.has_class_shares else ""
        lines.append(f"The classifier was fitted to {self.images} images of the site{labels}{mix}.")
        if not self.has_source_statistics:
            lines.append("The run keeps no statistics of its sources, so the site's images alone were used.")
        return lines


@dataclass(frozen=True)
class Adapt(Stage):
    """Fits batch norm's statistics and the classifier to a site's images. It needs no source image and no gradient."""

    parts = ("unlabelled", "labelled")

    class_shares: Mapping[str, float] | None = None
    site: str = ""
    """The site's name. A model that was adapted to it before starts again from what it was then."""
    calibration: Calibration | None = None
    """Tells blank frames and noise, which are left out."""
    lost_labels: Mapping[str, str] = field(default_factory=dict)
    """By content, the labels of images that the model was taught on at this site, and whose files are gone."""

    def __call__(self, model: Classifier, split: Split) -> tuple[Classifier, SiteFit]:
        shares = shares_of(self.class_shares, model.classes) if self.class_shares else None
        before, left_out = self._usable(model, split)
        start = self._starting_point(model)
        lost = {key: label for key, label in self.lost_labels.items() if key in start.taught}

        # The stored features of lost images belong to batch norm's statistics as they are now.
        keeps_norms = bool(lost) or model.has_frozen_norm or not model.batch_norms()
        model.load_weights({k: v for k, v in start.weights.items() if not (keeps_norms and ".running_" in k)})
        table, norms = before, 0
        if not keeps_norms:
            table, norms = _adapt_batch_norm(model, before, shares, is_outdated=start is model.unadapted)

        views = torch.cat([table.each_view, *(start.taught[key][None] for key in lost)])
        lost_numbers = [model.classes.index(label) for label in lost.values()]
        labels = torch.cat([table.labels, torch.tensor(lost_numbers, dtype=torch.long)])
        head, statistics = fit_to_site(model.get_head(), start.statistics, views, labels, shares)
        model.set_head(head)

        keys = [*contents_of([sample.path for sample in table.samples]), *lost]
        taught = {key: row.clone() for key, row, label in zip(keys, views, labels.tolist(), strict=True) if label >= 0}
        model.statistics = statistics
        model.unadapted = replace(start, site=self.site, taught=taught)
        after = replace(table, logits=head(table.features))
        changed = int((before.predicted != after.predicted).sum())
        used = start.statistics is not None, shares is not None
        return model, SiteFit(len(views), len(taught), changed, norms, *used, left_out, before, after)

    def _usable(self, model: Classifier, split: Split) -> tuple[Predictions, list[str]]:
        """Return the model's answers for the different images that can be used, and a line for each other file.

        In the order of their hashes the images are shuffled, and their names and folders decide nothing.
        """
        samples = [*split.unlabelled, *split.labelled]
        keys = contents_of([sample.path for sample in samples])
        by_content = {key or sample.path: sample for key, sample in zip(keys, samples, strict=True)}
        found = inspect_images(model, [by_content[key] for key in sorted(by_content)], "Labelling")
        left_out = list(found.errors)
        is_usable = []
        for sample, kind in zip(found.table.samples, found.unfamiliar(self.calibration), strict=True):
            is_usable.append(kind is None or bool(sample.label))
            if not is_usable[-1]:
                left_out.append(f"{sample.path}: {kind}")
        if not any(is_usable):
            raise UserError(f"no image to adapt to: {first_few(left_out)}")
        return found.table[is_usable], left_out

    def _starting_point(self, model: Classifier) -> Unadapted:
        """Return the model as it was before adapting, unless that would forget the labels of another site."""
        earlier = model.unadapted
        if earlier and (earlier.site == self.site or not earlier.taught):
            return earlier
        return Unadapted(self.site, model.head_and_norm_weights(), model.statistics, {})


def _adapt_batch_norm(
    model: Classifier, table: Predictions, shares: Tensor | None, is_outdated: bool
) -> tuple[Predictions, int]:
    """Blend the site's statistics into batch norm. Return the model's answers then, and how many layers changed.

    Where the mix of classes is a guess, the statistics may describe a class and not the site. They are then kept only
    if they make the answers clearer. `is_outdated` says that `table` has the answers of an earlier adaptation.
    """
    samples = table.samples
    mix = shares if shares is not None else _mix_from_labels(table)
    is_known = mix is not None
    if mix is None:
        if is_outdated:
            table = predictions_of(model, samples, "Labelling as before adapting", features=True)
        mix = _mix_of(table.predicted, len(model.classes))

    weights = model.head_and_norm_weights()
    measured = samples[:MEASURED]
    layers = site_shares(model, len(measured), mix, is_known)
    blend_statistics(model, layers, measured)
    blended = predictions_of(model, samples, "Labelling again", features=True)
    if is_known or clarity(blended.logits) > clarity(table.logits):
        return blended, len(layers)
    model.load_weights(weights)
    return table, 0


def _mix_from_labels(table: Predictions) -> Tensor | None:
    """Return the site's mix of classes, or None if it has too few labels to tell.

    Labels may have been picked class by class, so the model's own mix counts if that is the less even one.
    """
    labels = table.labels[table.labels >= 0]
    if len(labels) < LABELS_FOR_A_MIX:
        return None
    classes = table.logits.shape[1]
    return min(_mix_of(table.predicted, classes), _mix_of(labels, classes), key=evenness)


def _mix_of(numbers: Tensor, classes: int) -> Tensor:
    """Return each class's share of these class numbers."""
    return numbers.bincount(minlength=classes) / len(numbers)


def shares_of(given: Mapping[str, float], classes: Sequence[str]) -> Tensor:
    """Return each class's share, from fractions or percentages. Classes that are not named divide the rest equally."""
    with about("--class-shares"):
        named = {class_of(str(name), classes): float(share) for name, share in given.items()}
        total = sum(named.values())
        if "" in named or len(named) < len(given) or not all(0 <= share <= 100 for share in named.values()):
            raise UserError("name each class once, with a share from 0 to 1, as in benign=0.9")
        whole = 100 if total > 1.5 else 1
        others = len(classes) - len(named)
        if total > 1.02 * whole or (not others and total < 0.98 * whole):
            raise UserError(f"the shares add up to {total:g}, and not to 1")
    rest = max(0.0, whole - total) / max(others, 1)
    shares = torch.tensor([named.get(name, rest) for name in classes])
    return shares / shares.sum()


def undo_adapting(model: Classifier) -> None:
    """Make the model what it was before it was adapted."""
    if model.unadapted:
        model.load_weights(model.unadapted.weights)
        model.statistics, model.unadapted = model.unadapted.statistics, None
