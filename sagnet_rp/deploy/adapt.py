"""Fitting a trained model to a new site, with or without labels, and with no source data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from sagnet_rp.adaptation.to_site import Adapt, SiteFit, shares_of
from sagnet_rp.datasets.benchmarks import is_at_hand
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.identity import HASH, contents_of
from sagnet_rp.datasets.labels import Paths, StrPath, as_paths, images_in
from sagnet_rp.datasets.splits import Split
from sagnet_rp.deploy.run_data import calibration_of, open_run_data
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import Calibration
from sagnet_rp.evaluation.predictions import Predictions, labels_of, result_scores
from sagnet_rp.files.progress import notice
from sagnet_rp.hardware import pick_device
from sagnet_rp.runs.derived import derived_result, finished_result, require_empty, save_derived, with_lineage
from sagnet_rp.runs.provenance import Provenance, images_of
from sagnet_rp.runs.result import RunResult
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.data import EvaluationData
from sagnet_rp.settings.loading import Tree
from sagnet_rp.sites.intake import add_labels, follow_move, labelled_images, with_labelled
from sagnet_rp.sites.site import Site, read_sites, site_of


@dataclass(frozen=True)
class Adaptation:
    out: Path
    site: str
    pictures: int
    """The different images that were used."""
    labelled: int
    """How many of them have a label, from this call or an earlier one."""
    changed: int
    """How many of them the model labels otherwise now."""
    labels_before: dict[str, int]
    labels_after: dict[str, int]
    steps: list[str]
    """What was done, in words."""
    left_out: list[str]
    """One line for each file that is unreadable, blank or noise."""
    target_accuracy: dict[str, float]
    """Of the run's labelled targets, where the images covered them. It is measured last, and decides nothing."""


@torch.inference_mode(False)
def adapt(
    run: StrPath,
    *paths: Paths,
    out: StrPath,
    labels: Paths | None = None,
    class_shares: Mapping[str, float] | None = None,
    site: str | None = None,
    device: str = "auto",
) -> Adaptation:
    """Write a new run to `out`, whose model is that of `run` fitted to a site's images.

    Args:
        run: A finished run, which may itself be adapted.
        paths: Images, folders of them, or CSVs. Without any, the images that the run remembers of the site are used.
        out: The new run's folder.
        labels: Files of labels for some of the site's images. They join those that the run was given there before.
        class_shares: How common each class is at the site, if that is known.
        site: The site's name. By default it is known by its images, and named after their folder.
        device: auto, cpu, cuda or cuda:N.
    """
    folder = RunFolder.of(run)
    out = Path(out).expanduser()
    result = finished_result(folder)
    require_empty(out)
    if class_shares:
        shares_of(class_shares, result.classes)
    places = as_paths(paths)
    sites = read_sites(folder.path)
    images = images_in(places) if places or not labels else []
    labelled = labelled_images(as_paths([labels or ()]), result.classes, sites, images)
    own = _with_teaching(sites, images, labelled, result.classes, site)
    follow_move(own, own.teaching if images else own.images, places)
    split, lost_labels = _split_of(own, images)

    model = folder.model_to_adapt(pick_device(device))
    calibration = calibration_of(folder, model)
    model, fit = Adapt(class_shares, own.id, calibration, lost_labels)(model, split)
    if forgotten := len(split.labelled) + len(lost_labels) - fit.labelled:
        notice(f"warning: {forgotten} labelled images of {own.name} cannot be read or found, and so taught nothing.")

    taught = [sample for sample in fit.after.samples if sample.label]
    used = Split({}, {}, {}, "", unlabelled=[one for one in fit.after.samples if not one.label], labelled=taught)
    provenance = folder.provenance() | Provenance.of(used, images_of(used, folder.settings().data))
    changes = _target_scores(folder, fit.after, provenance, calibration, result)
    changes["adaptation"] = _adaptation_record(result, fit, taught)
    name = result.method if result.method.endswith("+adapt") else f"{result.method}+adapt"
    new_result = derived_result([folder], name, "Adapt", fit.record(), changes)
    inherited = calibration and calibration.model_copy(update={"inherited": True})
    others = [other for other in sites if other is not own]
    save_derived(folder, model, provenance, inherited, new_result, [*others, own], out)

    before, after = (_label_counts(table, model.classes) for table in (fit.before, fit.after))
    counts = fit.images, fit.labelled, fit.changed
    return Adaptation(out, own.name, *counts, before, after, fit.sentences(), fit.left_out, new_result.target_accuracy)


def _with_teaching(
    sites: Sequence[Site], images: list[Sample], labelled: dict[str, Sample], classes: Sequence[str], name: str | None
) -> Site:
    """Return the site of these images, which has taken in the labels as ones to teach with."""
    found = with_labelled(images, labelled)
    if not found:
        raise UserError(f"no image to adapt to: {images[0].path} cannot be opened")
    site = site_of(sites, found, classes, name)
    add_labels(site, labelled)
    site.teaching = list(dict.fromkeys([*site.teaching, *(key for key, sample in labelled.items() if sample.label)]))
    return site


def _split_of(site: Site, images: list[Sample]) -> tuple[Split, dict[str, str]]:
    """Return the images to adapt to, and by content the labels of those to teach with whose files are gone."""
    teaching = [content for content in site.teaching if site.labels[content].label]
    at_hand = site.at_hand(teaching)
    lost = {content[:HASH]: site.labels[content].label for content in set(teaching) - set(at_hand)}
    if images:
        unlabelled = [sample._replace(domain=site.name) for sample in images]
    else:
        unlabelled = [site.sample(content, labelled=False) for content in site.at_hand(site.images)]
    labelled = [site.sample(content) for content in at_hand]
    return Split({}, {}, {}, "", unlabelled=unlabelled, labelled=labelled), dict(sorted(lost.items()))


def _adaptation_record(parent: RunResult, fit: SiteFit, taught: list[Sample]) -> Tree:
    record = with_lineage(parent.adaptation, "labels+adapt" if fit.labelled else "adapt")
    labelled = [*record.get("labelled", ()), *contents_of([sample.path for sample in taught])]
    record |= {"pictures": fit.images, "changed": fit.changed, "left_out": len(fit.left_out), "steps": fit.sentences()}
    return record | {"labelled": list(dict.fromkeys(labelled))}


def _target_scores(
    folder: RunFolder, seen: Predictions, provenance: Provenance, calibration: Calibration | None, parent: RunResult
) -> Tree:
    """Return the result's keys for those of the run's targets that are at hand, and all of whose images were `seen`.

    The images that the model was taught on are not scored.
    """
    row_of = seen.rows_by_content()
    samples, rows = [], []
    for members in _scorable_targets(folder, provenance, parent).values():
        contents = contents_of([sample.path for sample in members])
        if row_of.keys() >= set(contents):
            samples += members
            rows += [row_of[content] for content in contents]
    table = replace(seen, samples=samples, labels=labels_of(samples, parent.classes), logits=seen.logits[rows])
    scores = result_scores(None, replace(table, each_view=seen.each_view[rows]), calibration)

    roles = {name: parent.target_roles.get(name, "held out") for name in scores["target_accuracy"]}
    roles = {name: "after adapting" if role == "held out" else role for name, role in roles.items()}
    own = {key: value for key, value in scores.items() if key.startswith("target")}
    return own | {"targets": list(roles), "target_roles": roles}


def _scorable_targets(folder: RunFolder, provenance: Provenance, parent: RunResult) -> dict[str, list[Sample]]:
    """Return the run's own targets, or none if its data is away. Adapting itself needs none of that data."""
    data = folder.settings().data
    try:
        if not (parent.targets or data.target) or not is_at_hand(data):
            return {}
        found = open_run_data(folder, EvaluationData(), provenance)
    except (UserError, OSError):
        return {}
    targets = found.scored.split.target if found.is_own else {}
    return {name: samples for name, samples in targets.items() if found.scored.roles[name] != "trained on"}


def _label_counts(table: Predictions, classes: Sequence[str]) -> dict[str, int]:
    return dict(zip(classes, table.predicted.bincount(minlength=len(classes)).tolist(), strict=True))
