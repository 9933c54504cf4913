"""Scoring a model on labelled pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sagnet_rp.data.dataset import Sample
from sagnet_rp.files.progress import track
from sagnet_rp.hardware import autocast, exact_float32, pick_precision
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.settings.loading import Tree
from sagnet_rp.training.close_calls import settled
from sagnet_rp.training.scores import confusion_matrix, domain_scores, summary_scores
from sagnet_rp.training.shortcuts.folding import folded

BATCH = 64
Domains = Mapping[str, Sequence[Sample]]


def labels_of(samples: Sequence[Sample], classes: Sequence[str]) -> Tensor:
    number_of = {name: number for number, name in enumerate(classes)}
    return torch.tensor([number_of[sample.label] for sample in samples], dtype=torch.long)


def confusions_of(logits: Mapping[str, Tensor], domains: Domains, classes: Sequence[str]) -> dict[str, Tensor]:
    return {
        domain: confusion_matrix(logits[domain].argmax(1).cpu(), labels_of(samples, classes), len(classes))
        for domain, samples in domains.items()
    }


@exact_float32()
def logits_by_domain(model: Classifier, domains: Domains, device: torch.device) -> dict[str, Tensor]:
    """In float32, from the files."""
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return {domain: _logits(model, samples, domain) for domain, samples in domains.items()}


@exact_float32()
def quick_logits(model: Classifier, domains: Domains, device: torch.device, precision: str) -> dict[str, Tensor]:
    """Logits with the same best class as `logits_by_domain`'s, and otherwise only near them."""
    backbone = folded(model.backbone)
    if precision != "float32":  # a run may have been forced into one that this device only emulates
        precision = pick_precision("auto", device, scaled=True)
    if backbone is model.backbone and precision == "float32":
        return logits_by_domain(model, domains, device)
    quick = Classifier(model.name, backbone, model.classes, model.preprocessing)
    for one in (model, quick):
        one.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def score(domain: str, samples: Sequence[Sample]) -> Tensor:
        with autocast(device, precision):
            rough = _logits(quick, samples, domain)
        return settled(rough, lambda rows: _logits(model, [samples[row] for row in rows]))

    return {domain: score(domain, samples) for domain, samples in domains.items()}


def _logits(model: Classifier, samples: Sequence[Sample], name: str = "") -> Tensor:
    views = model.preprocessing.views([sample.path for sample in samples], BATCH)
    shown = track(views, f"Scoring {name}", -(-len(samples) // BATCH)) if name else views
    logits = model.logits_of(shown).cpu()
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


@dataclass(frozen=True)
class Confusions:
    """A confusion matrix for each validation and each target domain."""

    classes: list[str]
    val: dict[str, Tensor]
    target: dict[str, Tensor]

    def summary(self) -> Tree:
        """The keys of `result.json` that depend on the images."""
        val_scores = summary_scores(self.val) if self.val else {}
        target_scores = {domain: domain_scores(confusion) for domain, confusion in self.target.items()}
        return {
            "classes": self.classes,
            "val_accuracy": val_scores.get("accuracy"),
            "val_scores": val_scores,
            "source_accuracy": {domain: domain_scores(counts)["accuracy"] for domain, counts in self.val.items()},
            "target_accuracy": {domain: scores["accuracy"] for domain, scores in target_scores.items()},
            "target_images": {domain: int(confusion.sum()) for domain, confusion in self.target.items()},
            "target_scores": target_scores,
        }
