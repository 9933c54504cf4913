"""A model's answers for a site's labelled images. The run keeps them, so that an audit outlasts its files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sagnet_rp.datasets.copies import Identity
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.identity import HASH, identify
from sagnet_rp.deploy.run_data import unless_read_only
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.evaluation.predictions import Predictions, inspect_images, labels_of
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.tensors import load_tensors, save_tensors
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.provenance import Provenance
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.sites.site import SITES, Site


class MissingImages(UserError):
    """Some labelled images are neither where they were, nor scored before."""


@dataclass(frozen=True)
class SiteAnswers:
    """A row for each image, in the order of `contents`."""

    contents: list[str]
    table: Predictions
    structures: Tensor
    identities: list[Identity]

    def __getitem__(self, contents: Sequence[str]) -> "SiteAnswers":
        row_of = {content: row for row, content in enumerate(self.contents)}
        rows = [row_of[content] for content in contents]
        table = self.table
        part = Predictions(
            [table.samples[row] for row in rows], table.labels[rows], table.logits[rows], table.each_view[rows]
        )
        return SiteAnswers(list(contents), part, self.structures[rows], [self.identities[row] for row in rows])


def site_answers(folder: RunFolder, model: Classifier, site: Site, contents: Sequence[str]) -> SiteAnswers:
    """Return the answers for these images in the model's precision, with the labels and groups that they have now."""
    file = folder.path / SITES / f"{site.id}.{model.precision}.ckpt"
    (weights,) = content_hashes([folder.require_model()])
    stored = load_tensors(file) if file.is_file() else {}
    rows = stored["rows"] if stored.get("model") == weights else {}
    if new := [content for content in contents if content not in rows]:
        rows |= _scored(folder, model, site, new)
        with unless_read_only(folder.path, "its answers for the site are not kept"):
            save_tensors({"format": FORMAT, "model": weights, "rows": rows}, file)

    samples = [site.sample(content) for content in contents]
    if unknown := sorted({sample.label for sample in samples} - {"", *model.classes}):
        raise UserError(f"{site.name} has labels of classes that {folder.path} lacks: {first_few(unknown)}")
    logits, features, structures = (torch.stack([rows[content][part] for content in contents]) for part in range(3))
    table = Predictions(samples, labels_of(samples, model.classes), logits, features[:, None])
    return SiteAnswers(list(contents), table, structures, [Identity(*rows[content][3]) for content in contents])


def _scored(folder: RunFolder, model: Classifier, site: Site, contents: list[str]) -> dict[str, list[object]]:
    if missing := sorted(set(contents) - set(site.at_hand(contents))):
        paths = [site.images[content].path for content in missing]
        raise MissingImages(
            f"{len(missing)} labelled images of {site.name} have moved or changed, and an audit never shrinks: "
            f"{first_few(paths, 3)}. Give their folder to `sagnet-rp certify` as --images"
        )
    samples = [site.sample(content, labelled=False) for content in contents]
    identities = identify(samples, folder.settings().data)
    found = inspect_images(model, samples, "Scoring")
    parts = zip(contents, samples, found.table.logits, found.table.features, found.structures, strict=True)
    return {
        content: [*(tensor.clone() for tensor in tensors), list(identities[sample])]
        for content, sample, *tensors in parts
    }


def with_labels_met(provenance: Provenance, site: Site, identities: Mapping[str, Identity]) -> set[str]:
    """Return those of these images whose label the weights were given: their own, a copy's or their group's."""
    # The site may know the groups of the images that the model was taught on, where the provenance does not.
    known = {content: Identity(content[:HASH]) for content in site.images if content[:HASH] in provenance.images}
    known |= identities
    images = {content: Sample(content, "", "", content, site.images[content].group) for content in known}
    contacts = provenance.contacts({images[content]: image for content, image in known.items()})
    return {content for content in identities if images[content] in contacts and contacts[images[content]].has_label}


def require_groups(provenance: Provenance, site: Site, contents: Sequence[str]) -> None:
    """Refuse to audit images without groups, where the model was taught on some that had them."""
    taught = [seen for seen in provenance.images.values() if seen.use == "labelled" or seen.taught]
    is_from_here = any(content[:HASH] in provenance.images for content in site.images)
    taught_here = [seen for seen in taught if is_from_here or seen.site == site.name]
    if any(seen.group for seen in taught_here) and not any(site.images[content].group for content in contents):
        raise UserError(
            f"the model was taught on images with groups, and these images of {site.name} have none, so some may show "
            "a patient or a part that it knows. Give the images as a CSV with the columns path and group"
        )
