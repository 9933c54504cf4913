"""Which certificate applies to some images, and the rule by which a promise labels them or abstains."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sagnet_rp.datasets.dataset import Sample, group_key
from sagnet_rp.datasets.labels import StrPath
from sagnet_rp.deploy.auditing import in_precision
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.evaluation.metrics import log_odds
from sagnet_rp.evaluation.predictions import Predictions
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.progress import notice
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.certificates import read_certificates
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.sites.certificate import Certificate
from sagnet_rp.sites.site import read_sites
from sagnet_rp.sites.wording import LIMITS, miss_promise_in_words, promise_in_words

FEWEST_TO_COMPARE = 30
TRIED = 32  # images that tell which of several sites they are from


@dataclass(frozen=True)
class Limits:
    """The thresholds that a user asks for."""

    max_error: float | None = None
    max_miss: float | None = None
    min_confidence: float | None = None

    def __post_init__(self) -> None:
        for name, share in vars(self).items():
            if share is not None and not 0 < share < 1:
                flag = "--" + name.replace("_", "-")
                raise UserError(f"{flag} is a share between 0 and 1, such as 0.05 or 0.9, and not {share}")
        if self.max_miss is not None and (self.max_error is not None or self.min_confidence is not None):
            raise UserError("a certificate makes one promise at a time: give --max-miss without another threshold")

    @property
    def needs_certificate(self) -> bool:
        return self.max_error is not None or self.max_miss is not None


@dataclass(frozen=True)
class Decision:
    """The rule from logits to a label, or to none."""

    abstains: bool = False
    """Whether it abstains at all. If so, it does on every unfamiliar image too."""
    min_confidence: float = 0.0
    must_find: int | None = None
    min_log_odds: float = 0.0
    promise: str = ""

    def classes_of(self, logits: Tensor) -> Tensor:
        likeliest = logits.argmax(1)
        if self.must_find is None:
            return likeliest
        return torch.where(log_odds(logits, self.must_find) >= self.min_log_odds, self.must_find, likeliest)


def rule_for(run: StrPath, certificate: Certificate | None, limits: Limits, classes: Sequence[str]) -> Decision:
    """Return the rule that keeps these limits, or refuse where the certificate cannot promise them."""
    if not limits.needs_certificate:
        return Decision(limits.min_confidence is not None, limits.min_confidence or 0.0)
    if not certificate:
        raise UserError(f"a promise needs labels from the site, and {run} has no certificate. {how_to_certify(run)}")

    if limits.max_error is not None:
        promise = certificate.promise(limits.max_error)
        words = promise_in_words(certificate, promise)
        if promise.min_confidence is None:
            raise UserError(words)
        if (limits.min_confidence or 0) > promise.min_confidence:
            raise UserError(
                f"--max-error is proved at a confidence of {promise.min_confidence:.4f}, and not at the stricter "
                f"--min-confidence {limits.min_confidence}: give one of the two"
            )
        return Decision(True, promise.min_confidence, promise=f"{words}. {LIMITS}")

    if not certificate.must_find:
        command = f"sagnet-rp certify {shlex.quote(os.fspath(run))} --must-find CLASS"
        raise UserError(f"--max-miss needs to know the class that must be found: run `{command}`")
    miss = certificate.miss_promise(next(iter(certificate.must_find)), limits.max_miss or 0)
    words = miss_promise_in_words(certificate, miss)
    if miss.min_log_odds is None:
        raise UserError(words)
    return Decision(True, 0.0, classes.index(miss.must_find), miss.min_log_odds, f"{words}. {LIMITS}")


def how_to_certify(run: StrPath) -> str:
    quoted = shlex.quote(os.fspath(run))
    return (
        f"Run `sagnet-rp label {quoted} IMAGES --count 200 --out audit`, and then `sagnet-rp certify {quoted} --labels "
        "FILE`.\n--min-confidence is a plain threshold, which promises nothing"
    )


def certified_model(
    folder: RunFolder, device: torch.device, samples: Sequence[Sample], site: str | None, limits: Limits
) -> tuple[Classifier, Certificate | None]:
    """Return the model and the certificate for these images, both in one precision."""
    certificate = _certificate_for(folder, samples, site)
    model = folder.model(device, certificate.precision if certificate else None)
    if not certificate:
        return model, None
    try:
        return model, in_precision(folder, model, certificate)
    except UserError as error:
        if limits.needs_certificate:
            raise
        notice(f"warning: {error}.")
        return model, None


def _certificate_for(folder: RunFolder, samples: Sequence[Sample], name: str | None) -> Certificate | None:
    """Return that of the named site, or else of the site that has these images or their folder, or else the latest."""
    certificates = read_certificates(folder)
    if name is not None:
        if named := [certificate for certificate in certificates if certificate.site == name]:
            return named[0]
        known = first_few([certificate.site for certificate in certificates]) or "none"
        raise UserError(f"--site: {folder.path} has no certificate for {name!r}; it has {known}")
    if len(certificates) < 2:
        return next(iter(certificates), None)

    paths = [Path(sample.path).absolute() for sample in samples[:: -(-len(samples) // TRIED)]]
    contents = content_hashes(paths)
    sites = {site.id: site for site in read_sites(folder.path)}

    def images_from(certificate: Certificate) -> int:
        site = sites.get(certificate.site_id)
        pairs = zip(paths, contents, strict=True)
        return sum(content in site.images or path.is_relative_to(site.root) for path, content in pairs) if site else 0

    return max(certificates, key=images_from)


def compare_with_audit(
    certificate: Certificate, table: Predictions, confidences: Tensor, any_mix: bool
) -> tuple[float | None, bool, str]:
    """Return the shift from the audited images, whether it is clear, and the sentence that must precede any figure."""
    if not table.samples:
        return None, False, ""
    groups = np.unique([group_key(sample.group) or sample.path for sample in table.samples], return_inverse=True)[1]
    shift, is_clear = certificate.shift(table.features, confidences, groups, any_mix)
    site = certificate.site
    if is_clear:
        remark = f"These images differ clearly from those audited at {site}, with a shift of {shift:.2f}. "
        remark += "So its certificate does not apply. "
    elif len(table.samples) < FEWEST_TO_COMPARE:
        remark = f"These are too few images to check that they come from {site}. What follows holds only if they do. "
    else:
        remark = ""
    return shift, is_clear, remark
