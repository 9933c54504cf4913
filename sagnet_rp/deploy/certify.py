"""`certify`: taking labels into a site's audit, and keeping what can be promised there in the run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np

from sagnet_rp.datasets.identity import HASH
from sagnet_rp.datasets.labels import Paths, StrPath, as_paths, class_of, images_in
from sagnet_rp.deploy.auditing import Audited, Questions, audited_images, certificate_of
from sagnet_rp.deploy.export import refresh_exports
from sagnet_rp.errors import UserError, about, first_few
from sagnet_rp.evaluation.intervals import Interval, effective_count, paired_interval
from sagnet_rp.hardware import pick_device
from sagnet_rp.runs.certificates import LATEST, keep_certificate, read_certificates
from sagnet_rp.runs.derived import finished_result
from sagnet_rp.runs.provenance import Provenance
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.sites.certificate import Certificate
from sagnet_rp.sites.intake import add_labels, follow_move, labelled_images, take_for_audit, with_labelled
from sagnet_rp.sites.site import Site, read_sites, site_of


@dataclass(frozen=True)
class Lead:
    """A run's accuracy minus the first run's, on the same images."""

    run: str
    difference: float
    interval: Interval


@dataclass(frozen=True)
class Certified:
    certificates: dict[str, Certificate]
    """By run."""
    comparisons: list[Lead]


def certify(
    *runs: StrPath,
    labels: Paths | None = None,
    images: Paths | None = None,
    random: bool = False,
    must_find: str | None = None,
    class_shares: Mapping[str, float] | None = None,
    site: str | None = None,
    confidence: float = 0.9,
    device: str = "auto",
) -> Certified:
    """Measure each run on all the labels of one site, and keep its certificate in it.

    Args:
        runs: Finished runs. The later ones are compared with the first.
        labels: Files of labels, which join those that the runs remember of the site.
        images: The site's folder or CSV, if the images have moved, or to give them groups.
        random: States that these labels are of a random sample. Those of `label`'s draws need no such word.
        must_find: A class whose misses are to be bounded. It stays in force for later calls, as the shares do.
        class_shares: How common each class is at the site, which gives the predictive values.
        site: The site's name. By default it is known by its images, and named after their folder.
        confidence: The probability with which each interval and each promise holds.
        device: auto, cpu, cuda or cuda:N.
    """
    if not runs or not 0.5 <= confidence < 1:
        raise UserError(f"certify takes a run, and a --confidence from 0.5 to below 1, such as 0.9; not {confidence}")
    folders = {os.fspath(run): RunFolder.of(run) for run in runs}
    for name, folder in folders.items():
        if not folder.record.is_file():
            raise UserError(f"{name} is no run folder, and a certificate is kept in one")
    classes = finished_result(next(iter(folders.values()))).classes
    provenances = {name: _complete_provenance(folder) for name, folder in folders.items()}

    files = as_paths([labels or ()])
    places = as_paths([images or ()])
    own, labelled = _site_with_labels([folder.path for folder in folders.values()], files, places, classes, site)
    of_any_run = reduce(or_, provenances.values())
    met = {content for content in own.images if _knows_label(of_any_run, content)}
    undrawn = take_for_audit(own, labelled, met, random)
    follow_move(own, own.labels, [*places, *(file.parent for file in files)])

    certificates, audits = {}, {}
    for name, folder in folders.items():
        model = folder.model(pick_device(device))
        provenance = provenances[name]
        _require_unmet(folder, own, [content for content in undrawn if _knows_label(provenance, content)])
        audits[name] = audited = audited_images(folder, model, provenance, own)
        _require_unmet(folder, own, [content for content in undrawn if content in audited.met])
        earlier = _earlier_certificate(folder, own)
        questions = _questions(model.classes, confidence, must_find, class_shares, earlier)
        certificates[name] = certificate_of(folder, model, provenance, own, audited, questions, earlier)
        _require_growth(folder, certificates[name], earlier)

    for name, folder in folders.items():
        own.save(folder.path)
        keep_certificate(folder, certificates[name])
        refresh_exports(folder)
    first, *others = audits
    leads = [_lead(name, audits[name], audits[first], confidence) for name in others]
    return Certified(certificates, [lead for lead in leads if lead])


def _complete_provenance(folder: RunFolder) -> Provenance:
    provenance = folder.provenance()
    if not provenance.complete:
        raise UserError(f"{folder.path} did not record which images it learnt from. Put its data back where it was")
    return provenance


def _knows_label(provenance: Provenance, content: str) -> bool:
    seen = provenance.images.get(content[:HASH])
    return seen is not None and (seen.use != "unlabelled" or seen.taught)


def _site_with_labels(
    runs: Sequence[Path], files: list[Path], places: list[Path], classes: Sequence[str], name: str | None
) -> tuple[Site, list[str]]:
    """Return the site that is meant, with the new labels in it, and the images that those are of."""
    sites = read_sites(*runs)
    images = images_in(places) if places else []
    labelled = labelled_images(files, classes, sites, images)
    if found := with_labelled(images, labelled):
        site = site_of(sites, found, classes, name)
        add_labels(site, labelled)
        return site, list(labelled)
    audited = [site for site in sites if site.labels and name in (None, site.name)]
    if len(audited) != 1:
        choice = f", or the --site among {first_few([site.name for site in sites])}" if sites else ""
        raise UserError(f"give the site's --labels{choice}")
    return audited[0], []


def _require_unmet(folder: RunFolder, site: Site, met: list[str]) -> None:
    """Refuse labels of the user's own choosing that the model has partly met, since the rest may be the easy ones."""
    if met:
        paths = [site.images[content].path for content in met]
        raise UserError(
            f"{folder.path} has met the labels of {len(met)} of these images, or of their copies or groups, be that "
            f"from a person or a teacher: {first_few(paths, 3)}. Draw fresh ones with `sagnet-rp label`"
        )


def _earlier_certificate(folder: RunFolder, site: Site) -> Certificate | None:
    same_site = (one for one in read_certificates(folder) if one.site_id == site.id or one.site == site.name)
    return next(same_site, None)


def _questions(
    classes: Sequence[str],
    confidence: float,
    must_find: str | None,
    class_shares: Mapping[str, float] | None,
    earlier: Certificate | None,
) -> Questions:
    if must_find is not None:
        with about("--must-find"):
            if not (must_find := class_of(str(must_find), classes)):
                raise UserError(f"name one of the classes {first_few(classes, 20)}")
    if earlier:
        must_find = must_find or next(iter(earlier.must_find), None)
        class_shares = class_shares or earlier.class_shares
    return Questions(confidence, must_find, class_shares)


def _require_growth(folder: RunFolder, new: Certificate, earlier: Certificate | None) -> None:
    """Refuse to replace a certificate whose labels the run does not have with one from fewer images or mistakes."""
    if not earlier or earlier.is_remembered:
        return
    images = len(new.audit.wrong) + new.left_out.get("unfamiliar", 0)
    mistakes = sum(new.audit.wrong) + new.left_out.get("unfamiliar", 0)
    if images < len(earlier.audit.wrong) or mistakes < sum(earlier.audit.wrong):
        raise UserError(
            f"{folder.path} has a certificate for {earlier.site} from {len(earlier.audit.wrong)} random labels, and an "
            "audit never shrinks. Give that audit's labels too, with --random if `label` did not draw them. "
            f"To give it up, delete {folder.path / LATEST}"
        )


def _lead(name: str, own: Audited, first: Audited, confidence: float) -> Lead | None:
    """Return the difference on the random images that count for both runs, or else on all that do."""
    row_in_first = {content: row for row, content in enumerate(first.answers.contents)}
    shared = [row for row, content in enumerate(own.answers.contents) if content in row_in_first]
    rows = [row for row in shared if own.is_random[row]] or shared
    if not rows:
        return None
    theirs = [row_in_first[own.answers.contents[row]] for row in rows]
    steps = own.answers.table.right[rows].int().numpy() - first.answers.table.right[theirs].int().numpy()
    count = effective_count(own.groups[rows])
    gains = float(np.mean(steps > 0)) * count
    losses = float(np.mean(steps < 0)) * count
    return Lead(name, float(steps.mean()), paired_interval(gains, losses, count, confidence))
