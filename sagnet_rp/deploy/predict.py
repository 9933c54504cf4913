"""`predict`: labels and probabilities for files and folders, and how far to trust each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sagnet_rp.datasets.dataset import Sample, group_key
from sagnet_rp.datasets.labels import Paths, StrPath, as_paths, images_in
from sagnet_rp.deploy.promising import Limits, certified_model, compare_with_audit, how_to_certify, rule_for
from sagnet_rp.deploy.run_data import calibration_of, files_read_by
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import Unfamiliar, confidence_of
from sagnet_rp.evaluation.predictions import Inspection, inspect_images
from sagnet_rp.files.progress import progress
from sagnet_rp.files.walk import unread_images
from sagnet_rp.files.writing import check_outputs, write_csv
from sagnet_rp.hardware import pick_device
from sagnet_rp.runs.certificates import outlook
from sagnet_rp.runs.run import RunFolder

if TYPE_CHECKING:
    import pandas

AT_A_TIME = 512  # images
COMPARED = 512
"""Of more than twice as many images, this many are compared with the audited ones before any label is given."""


@dataclass
class Prediction:
    path: str
    """Of the image. For a group, it is that of the image that speaks most for its label."""
    label: str
    probability: float
    """The network's own for `label`, as `probabilities` are."""
    probabilities: dict[str, float]
    confidence: float | None = None
    """The calibrated probability of `label`. It is None for a model without a calibration."""
    unfamiliar: Unfamiliar | None = None
    """The image is blank, or noise, or foreign to the site that was audited."""
    abstained: bool = False
    """At the threshold that was asked for, `label` should not be acted on."""
    group: str = ""

    def row(self) -> list[object]:
        trust = [self.confidence, self.unfamiliar, self.abstained]
        return [self.path, self.label, self.probability, *self.probabilities.values(), *trust, self.group]


@dataclass
class Labelling:
    classes: list[str]
    predictions: list[Prediction] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One for each file that could not be read, or that looks like an image and was not tried."""
    estimated_accuracy: float | None = None
    """The certificate's, if one covers these images."""
    max_error: float | None = None
    max_miss: float | None = None
    coverage: float | None = None
    """The share of images on which the model did not abstain, if it was given a threshold."""
    site: str | None = None
    """That of the certificate."""
    shift: float | None = None
    """The squared distance of these images' mean features from the audited ones', over the audited variance."""
    unfamiliar: dict[str, int] = field(default_factory=dict)
    """How many are blank, noise or foreign."""
    promise: str = ""
    """What is promised of these labels, in words."""
    outlook: str = ""
    """What is known of the accuracy on these images, in a sentence."""

    @property
    def header(self) -> list[str]:
        probabilities = [f"p({name})" for name in self.classes]
        return ["path", "label", "probability", *probabilities, "confidence", "unfamiliar", "abstained", "group"]

    def to_dataframe(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame([one.row() for one in self.predictions], columns=self.header)


def predict(
    run: StrPath,
    *paths: Paths,
    max_error: float | None = None,
    max_miss: float | None = None,
    min_confidence: float | None = None,
    by_group: bool = False,
    site: str | None = None,
    trust: bool = False,
    csv: StrPath | None = None,
    device: str = "auto",
) -> Labelling:
    """Label the images in `paths` with a run's model.

    Args:
        run: A finished run.
        paths: Images, folders of them, or CSVs with the columns path and perhaps group.
        max_error: Abstain so that at most this share of the other labels is wrong. It needs a certificate.
        max_miss: Miss at most this share of the class that `certify` was told must be found.
        min_confidence: Abstain below this confidence, which promises nothing.
        by_group: Give one label to each group, from the mean of its images' logits.
        site: Whose certificate applies, where the run has several and the images do not tell.
        trust: Calibrate a run that is not yet, even if that takes a download, or else refuse.
        csv: A file for the labels.
        device: auto, cpu, cuda or cuda:N.
    """
    limits = Limits(max_error, max_miss, min_confidence)
    labeller = Labeller(run, as_paths(paths), limits, by_group, site, trust, csv, device)
    labeller.found.predictions = list(labeller)
    if csv:
        labeller.write(labeller.found.predictions)
    return labeller.found


class Labeller:
    """Yields predictions as they are made. All refusals come before the first, and `found` is whole after the last."""

    def __init__(
        self,
        run: StrPath,
        paths: list[Path],
        limits: Limits,
        by_group: bool,
        site: str | None,
        trust: bool,
        csv: StrPath | None,
        device: str,
    ) -> None:
        self.samples = images_in(paths)
        self.by_group = by_group
        folder = RunFolder.of(run)
        if by_group:
            _require_groups(self.samples, limits)
        self.csv = Path(csv).expanduser() if csv else None
        if self.csv:
            inputs = [*paths, *(Path(sample.path) for sample in self.samples), *files_read_by(folder)]
            check_outputs([self.csv], inputs, [".csv"], "path,label,probability", folder.path)

        self.model, certificate = certified_model(folder, pick_device(device), self.samples, site, limits)
        self.rule = rule_for(run, certificate, limits, self.model.classes)
        self.calibration = calibration_of(folder, self.model, required=trust and not certificate)
        scaled = certificate or self.calibration
        self.temperature = scaled.temperature if scaled else None
        self.clusters = certificate.clusters if certificate else None
        unread = [file for path in paths if path.is_dir() for file in unread_images(path)]
        errors = [f"{file}: this looks like an image, in a format or with a name that is not read" for file in unread]
        self.found = Labelling(self.model.classes, errors=errors, max_error=limits.max_error, max_miss=limits.max_miss)

        self.all_at_once: Inspection | None = None
        remark = ""
        if certificate:
            compared = self._compared()
            confidences = confidence_of(compared.table.logits, certificate.temperature)
            is_familiar = [kind is None for kind in compared.unfamiliar(self.calibration)]
            table, any_mix = compared.table[is_familiar], limits.max_miss is not None
            self.found.shift, differs, remark = compare_with_audit(
                certificate, table, confidences[is_familiar], any_mix
            )
            if differs and limits.needs_certificate:
                raise UserError(f"{remark}{how_to_certify(run)}")
            certificate = None if differs else certificate
        self.found.promise = self.rule.promise
        self.found.outlook = remark + outlook(folder, certificate)
        if certificate:
            self.found.site = certificate.site
            self.found.estimated_accuracy = certificate.overall.accuracy if certificate.overall else None

    def __iter__(self) -> Iterator[Prediction]:
        kinds: Counter[str] = Counter()
        rows = accepted = 0
        for prediction in self._of_groups() if self.by_group else self._of_images():
            kinds.update([prediction.unfamiliar] if prediction.unfamiliar else [])
            rows += 1
            accepted += not prediction.abstained
            yield prediction
        self.found.unfamiliar = dict(kinds.most_common())
        self.found.coverage = accepted / rows if rows and self.rule.abstains else None

    def write(self, predictions: Iterable[Prediction]) -> None:
        assert self.csv
        write_csv(self.csv, self.found.header, (prediction.row() for prediction in predictions))

    def _compared(self) -> Inspection:
        if len(self.samples) > 2 * COMPARED:
            return inspect_images(self.model, self.samples[:: len(self.samples) // COMPARED], "Comparing")
        self.all_at_once = inspect_images(self.model, self.samples, "Predicting")
        return self.all_at_once

    def _inspections(self) -> Iterator[Inspection]:
        if self.all_at_once:
            yield self.all_at_once
            return
        with progress("Predicting", len(self.samples)) as advance:
            for start in range(0, len(self.samples), AT_A_TIME):
                part = self.samples[start : start + AT_A_TIME]
                yield inspect_images(self.model, part)
                advance(len(part))

    def _parts(self) -> Iterator[tuple[Sequence[Sample], Tensor, list[Unfamiliar | None]]]:
        """Yield some images at a time, with their logits and with what makes each unfamiliar."""
        for part in self._inspections():
            self.found.errors += part.errors
            kinds = part.unfamiliar(self.calibration)
            if self.clusters and kinds:
                are_foreign = self.clusters.are_foreign(part.table.features).tolist()
                kinds = [kind or ("foreign" if far else None) for kind, far in zip(kinds, are_foreign, strict=True)]
            yield part.table.samples, part.table.logits, kinds

    def _of_images(self) -> Iterator[Prediction]:
        for samples, logits, kinds in self._parts():
            yield from self._predictions(samples, logits, kinds)

    def _of_groups(self) -> Iterator[Prediction]:
        """Yield a prediction for each group from its familiar images. An image without a group is its own."""
        members: dict[object, list[tuple[Sample, Tensor, Unfamiliar | None]]] = {}
        for samples, logits, kinds in self._parts():
            for member in zip(samples, logits, kinds, strict=True):
                members.setdefault(group_key(member[0].group) or member[0], []).append(member)
        for group in members.values():
            used = [member for member in group if member[2] is None] or group
            logits = torch.stack([row for _, row, _ in used])
            sample, _, kind = used[int(logits.softmax(1)[:, logits.mean(0).argmax()].argmax())]
            yield from self._predictions([sample], logits.mean(0, keepdim=True), [kind])

    def _predictions(
        self, samples: Sequence[Sample], logits: Tensor, kinds: list[Unfamiliar | None]
    ) -> Iterator[Prediction]:
        classes = self.model.classes
        numbers = self.rule.classes_of(logits)
        calibrated = (logits.double() / (self.temperature or 1)).softmax(1)
        confidences = calibrated.gather(1, numbers[:, None])[:, 0].tolist()
        rows = zip(samples, numbers.tolist(), logits.softmax(1).tolist(), confidences, kinds, strict=True)
        for sample, number, probabilities, confidence, kind in rows:
            yield Prediction(
                sample.path,
                classes[number],
                probabilities[number],
                dict(zip(classes, probabilities, strict=True)),
                confidence if self.temperature else None,
                kind,
                self.rule.abstains and (kind is not None or confidence < self.rule.min_confidence),
                sample.group,
            )


def _require_groups(samples: Sequence[Sample], limits: Limits) -> None:
    if not any(sample.group for sample in samples):
        raise UserError("--by-group needs groups: give the images as a CSV with the columns path and group")
    if limits.needs_certificate:
        raise UserError("a certificate promises rates for images, and none for groups: leave out --by-group")
