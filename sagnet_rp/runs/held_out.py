"""A split that keeps copies apart, and the part of it that a model with some provenance may be scored on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sagnet_rp.datasets.copies import copy_sets
from sagnet_rp.datasets.dataset import Dataset, Sample
from sagnet_rp.datasets.splits import ByDomain, Split, make_split, members_of
from sagnet_rp.errors import UserError, about
from sagnet_rp.runs.provenance import UNKNOWN, Contact, Images, Provenance, TargetRole, Use, images_of
from sagnet_rp.settings.data import DataSettings


def honest_split(dataset: Dataset, settings: DataSettings, earlier: Provenance | None = None) -> Split:
    """Return a split in which images keep the side that they had for the `earlier` weights.

    `ScoredSplit` then leaves out the validation images that are copies of training images. Where that would leave too
    few, copies are drawn together, as a group is.
    """
    split = make_split(dataset, settings)
    images = images_of(split, settings)
    copies = {sample: contact.copy for sample, contact in Provenance.of(split, images).contacts(images).items()}
    val_copies = {sample for sample in members_of(split.val) if (copy := copies[sample]) and copy.use == "train"}

    is_published = split.kind == "domainbed" or (split.kind == "official" and dataset.benchmark)
    published_copies: set[Sample] = set()
    if is_published:
        published_copies = val_copies | {sample for sample in members_of(split.target) if copies.get(sample)}

    pinned = {}
    for sample, contact in (earlier.contacts(images) if earlier else {}).items():
        if contact.use != "unlabelled" and sample not in published_copies:
            pinned[sample] = contact.use == "val"

    groups = None
    is_mostly_copies = any(2 * len(val_copies.intersection(val)) > len(val) for val in split.val.values())
    if is_mostly_copies and not is_published:
        numbers = copy_sets([*images.values()], [sample.group for sample in images])
        groups = dict(zip(images, map(str, numbers), strict=True))

    if groups:
        with about("most images are copies or near-identical frames of others, which stay on one side"):
            split = make_split(dataset, settings, pinned, groups)
    elif pinned:
        split = make_split(dataset, settings, pinned)
    return replace(split, doubles=frozenset(published_copies))


@dataclass(frozen=True)
class ScoredSplit:
    """What may be scored of a split, by a model with some provenance."""

    split: Split
    """Without the images whose labels, copies or groups the weights have met. A domain may have none left."""
    roles: dict[str, TargetRole]
    """By target."""
    left_out: dict[str, int]
    copies: dict[str, int]
    """The copies of training images that published lists score all the same."""
    unseen: frozenset[Sample]
    """Where the model was adapted: the target images that had no part in that, if they are known."""

    @classmethod
    def of(cls, split: Split, provenance: Provenance, images: Images) -> "ScoredSplit":
        contacts = provenance.contacts(images)
        val = _without_met(split.val, contacts, ("val", "unlabelled"), split.doubles)
        target = _without_met(split.target, contacts, ("unlabelled",), split.doubles)
        roles = {name: provenance.role_of(name, samples, contacts) for name, samples in split.target.items()}

        left_out = {}
        copies = {}
        whole = split.val | split.target
        for name, scored in (val | target).items():
            if len(scored) < len(whole[name]):
                left_out[name] = len(whole[name]) - len(scored)
            if doubles := split.doubles.intersection(scored):
                copies[name] = len(doubles)

        unseen: set[Sample] = set()
        for name, scored in target.items():
            if roles[name] == "after adapting" and UNKNOWN not in provenance.images:
                unseen.update(sample for sample in scored if sample not in contacts)
        return cls(replace(split, val=val, target=target), roles, left_out, copies, frozenset(unseen))

    def require_images(self) -> None:
        """Refuse a split in which some domain has nothing left to score."""
        for name, samples in (self.split.val | self.split.target).items():
            if not samples:
                setting, what = ("data.target", "image") if name in self.roles else ("data.sources", "validation image")
                raise UserError(
                    f"{setting}: the model would have learnt from every {what} of {name!r}, or from its copy or its "
                    "group, so none can be scored. Check the starting weights and the teacher, look for copies with "
                    "`sagnet-rp data check`, and give groups names that no other domain has"
                )


def _without_met(
    domains: ByDomain, contacts: Mapping[Sample, Contact], harmless: tuple[Use, ...], kept: frozenset[Sample]
) -> ByDomain:
    """Return the domains without the images that were met in any use but a `harmless` one. Those in `kept` stay."""
    met = {sample for sample, contact in contacts.items() if contact.use not in harmless} - kept
    return {name: [sample for sample in samples if sample not in met] for name, samples in domains.items()}
