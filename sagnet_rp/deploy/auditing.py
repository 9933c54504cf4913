"""From a site's labels and a model's answers to its certificate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from sagnet_rp.adaptation.to_site import shares_of
from sagnet_rp.datasets.copies import copy_sets
from sagnet_rp.datasets.identity import HASH
from sagnet_rp.deploy.run_data import calibration_of
from sagnet_rp.deploy.site_answers import SiteAnswers, require_groups, site_answers, with_labels_met
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import confidence_of
from sagnet_rp.evaluation.intervals import effective_count
from sagnet_rp.evaluation.metrics import log_odds
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.provenance import Provenance
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.sites.appearance import Appearance, Clusters
from sagnet_rp.sites.certificate import RATES, Audit, Certificate, ClassAudit
from sagnet_rp.sites.draws import chosen_sample, random_sample
from sagnet_rp.sites.figures import Share, class_figures
from sagnet_rp.sites.site import Site, read_sites

FEWEST_FOR_CLUSTERS = 20


@dataclass(frozen=True)
class Questions:
    """What is asked of an audit."""

    confidence: float
    must_find: str | None = None
    class_shares: Mapping[str, float] | None = None


@dataclass(frozen=True)
class Audited:
    """The images that count for one model."""

    answers: SiteAnswers
    groups: np.ndarray
    """A number for each image, which it shares with its group and its copies."""
    is_random: np.ndarray
    """Whether each belongs to the random sample."""
    left_out: dict[str, int]
    met: set[str]
    """The labelled images that do not count, since the model has met their labels."""


def audited_images(folder: RunFolder, model: Classifier, provenance: Provenance, site: Site) -> Audited:
    """Return the site's labelled images that count: all but the blank ones, and those that teaching has touched."""
    drawn = [content for draw in site.draws if draw.purpose == "classes" for content in draw.images]
    drawn = list(dict.fromkeys([*random_sample(site, ()).images, *drawn]))
    met = {one for one in site.labels if (seen := provenance.images.get(one[:HASH])) and seen.use != "unlabelled"}
    if not (candidates := [content for content in drawn if content not in met]):
        raise _nothing_counts(folder)
    answers = site_answers(folder, model, site, candidates)
    met |= with_labels_met(provenance, site, dict(zip(candidates, answers.identities, strict=True)))

    calibration = calibration_of(folder, model)
    kinds = calibration.unfamiliar(answers.structures) if calibration else []
    unfamiliar = {content for content, kind in zip(candidates, kinds, strict=False) if kind}
    sample = random_sample(site, met)
    usable = list(dict.fromkeys([*sample.images, *chosen_sample(site, met)]))
    if not (counted := [content for content in usable if content not in unfamiliar]):
        raise _nothing_counts(folder)
    require_groups(provenance, site, counted)

    left_out = {"unfamiliar": len(usable) - len(counted), "met": len(met.intersection(drawn))}
    left_out["spoilt"] = len(drawn) - len(usable) - left_out["met"]
    answers = answers[counted]
    groups = np.array(copy_sets(answers.identities, [one.group for one in answers.table.samples]))
    is_random = np.isin(counted, sample.images)
    return Audited(answers, groups, is_random, {why: count for why, count in left_out.items() if count}, met)


def _nothing_counts(folder: RunFolder) -> UserError:
    return UserError(
        f"no image is left to certify {folder.path} on: it has met the labels of these, or of their copies or groups, "
        "or they are blank. Draw fresh ones with `sagnet-rp label`"
    )


def certificate_of(
    folder: RunFolder,
    model: Classifier,
    provenance: Provenance,
    site: Site,
    audited: Audited,
    questions: Questions,
    earlier: Certificate | None,
) -> Certificate:
    """Return the certificate that follows from the site and the weights. `earlier` tells the looks that were taken."""
    table, groups, is_random = audited.answers.table, audited.groups, audited.is_random
    calibration = calibration_of(folder, model)
    temperature = calibration.temperature if calibration else 1.0
    right = table.right.numpy()
    labels = table.labels.numpy()
    like_the_site = is_random if is_random.any() else ~is_random
    features = table[like_the_site].features
    independent = effective_count(groups[like_the_site])
    shares = shares_of(questions.class_shares, model.classes).double().numpy() if questions.class_shares else None

    told = labels >= 0
    classes = {
        name: class_figures(table[told].logits, labels[told], groups[told], number, questions.confidence, shares)
        for number, name in enumerate(model.classes)
    }
    dates = [site.labels[content].given for content in audited.answers.contents if content in site.labels]
    contacts = provenance.contacts(dict(zip(table.samples, audited.answers.identities, strict=True)))
    certificate = Certificate(
        site=site.name,
        site_id=site.id,
        is_source=provenance.knows_site(site.name, table.samples, contacts),
        model=content_hashes([folder.require_model()])[0],
        precision=model.precision,
        confidence=questions.confidence,
        labelled=len(labels),
        overall=Share.of(right[is_random], groups[is_random], questions.confidence) if is_random.any() else None,
        by_class={name: figures.sensitivity for name, figures in classes.items() if figures.sensitivity},
        classes=classes,
        class_shares=None if shares is None else dict(zip(model.classes, shares.tolist(), strict=True)),
        cannot_tell=int((~told).sum()),
        dependent=len(groups) - len(set(groups.tolist())),
        left_out=audited.left_out,
        temperature=temperature,
        audit=_audit(audited, temperature, earlier),
        appearance=Appearance.of(features, independent),
        started=min(dates)[:19] + "+00:00" if dates else None,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    if len(features) >= FEWEST_FOR_CLUSTERS:
        certificate.clusters = Clusters.of(table.features, table.predicted)
        certificate.residuals = Appearance.of(certificate.clusters.residuals(features), independent)
    if certificate.overall:
        counts = np.bincount(labels[is_random & told], minlength=len(model.classes))
        certificate.commonest_class = model.classes[counts.argmax()]
        certificate.commonest_share = float(counts.max() / certificate.overall.images)
        certificate.promises = [certificate.promise(rate) for rate in RATES]
    if name := questions.must_find:
        certificate.must_find = {name: _class_audit(audited, model.classes.index(name))}
        certificate.miss_promises = [certificate.miss_promise(name, rate) for rate in RATES]
    return certificate


def _audit(audited: Audited, temperature: float, earlier: Certificate | None) -> Audit:
    table = audited.answers.table[audited.is_random]
    images: Sequence[str] = np.array(audited.answers.contents)[audited.is_random].tolist()
    look_of = dict(zip(earlier.audit.images, earlier.audit.looks, strict=True)) if earlier else {}
    this_look = max(look_of.values(), default=-1) + 1
    return Audit(
        images=list(images),
        confidences=confidence_of(table.logits, temperature).tolist(),
        wrong=(~table.right).tolist(),
        groups=audited.groups[audited.is_random].tolist(),
        looks=[look_of.get(content, this_look) for content in images],
    )


def _class_audit(audited: Audited, number: int) -> ClassAudit:
    is_told = audited.answers.table.labels >= 0
    table = audited.answers.table[is_told]
    return ClassAudit(
        scores=log_odds(table.logits, number).tolist(),
        has_it=(table.labels == number).tolist(),
        is_given=(table.predicted == number).tolist(),
        groups=audited.groups[is_told.numpy()].tolist(),
    )


def site_of_certificate(folder: RunFolder, certificate: Certificate) -> Site | None:
    return next((site for site in read_sites(folder.path) if site.id == certificate.site_id), None)


def in_precision(folder: RunFolder, model: Classifier, certificate: Certificate) -> Certificate:
    """Return the certificate for the model's precision, which is audited anew on the same labels if it is another."""
    if certificate.precision == model.precision:
        return certificate
    site = site_of_certificate(folder, certificate)
    try:
        if not site:
            raise UserError("the run does not have its labels. Run `sagnet-rp certify` again")
        provenance = folder.provenance()
        audited = audited_images(folder, model, provenance, site)
    except UserError as error:
        raise UserError(
            f"the certificate for {certificate.site} was measured in {certificate.precision}, and the model runs in "
            f"{model.precision} here. It cannot be measured again: {error}"
        ) from None
    questions = Questions(certificate.confidence, next(iter(certificate.must_find), None), certificate.class_shares)
    again = certificate_of(folder, model, provenance, site, audited, questions, certificate)
    return again.model_copy(update={"finished": certificate.finished})
