"""Which images a model's weights have met, and in what role. This alone decides what is held out."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

from sagnet_rp.datasets.dataset import OWN_TEST, Dataset, Sample, group_key
from sagnet_rp.datasets.identity import Identity, copy_sets, identify
from sagnet_rp.datasets.splits import ByDomain, Split, make_split, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import short_hash
from sagnet_rp.settings.data import DataSettings

Use = Literal["unlabelled", "val", "labelled", "train"]
RANK = {use: rank for rank, use in enumerate(get_args(Use))}
Standing = Literal["held out", "after adapting", "known site", "trained on", "unverified"]
Images = Mapping[Sample, Identity]
UNKNOWN = "?"
"""Stands for a group, or for images, that the weights have met and that are no longer known."""


class Met(NamedTuple):
    use: Use
    site: str = ""
    group: str = ""
    """A hash of its name."""
    pixels: str = ""
    thumbnail: str = ""


class Contact(NamedTuple):
    use: Use
    """The closest, through the image's content or its group."""
    copy: Met | None
    """The image that has its content."""


@dataclass(frozen=True)
class Provenance:
    """`first | second` is that of a model with both parents."""

    images: Mapping[str, Met] = field(default_factory=dict)
    """By the hash of their bytes."""
    sites: frozenset[str] = frozenset()
    """The names of the sources. A name can only take a domain's standing as held out away."""
    complete: bool = True

    @classmethod
    def of(cls, split: Split, images: Images) -> "Provenance":
        uses: dict[Use, Sequence[Sample]] = {"unlabelled": split.unlabelled, "val": members_of(split.val)}
        uses |= {"labelled": split.labelled, "train": members_of(split.train)}
        met = {
            images[one].content: Met(use, one.domain, one.group and short_hash(group_key(one.group)), *images[one][1:3])
            for use, samples in uses.items()
            for one in samples
        }
        return cls(met, frozenset(split.train))

    def __or__(self, other: "Provenance") -> "Provenance":
        images = dict(self.images)
        for content, met in other.images.items():
            images[content] = max(met, images.get(content, met), key=lambda one: (RANK[one.use], bool(one.thumbnail)))
        return Provenance(images, self.sites | other.sites, self.complete and other.complete)

    def for_export(self) -> "Provenance":
        """Without names, hashes of names, and thumbnails. What is left can be matched only by whoever has the image."""
        numbers = {site: f"#{number}" for number, site in enumerate({met.site: 0 for met in self.images.values()})}
        images = {
            content: Met(met.use, numbers[met.site], met.group and UNKNOWN, met.pixels)
            for content, met in sorted(self.images.items())
        }
        return Provenance(images, frozenset(), self.complete)

    def to_json(self) -> str:
        return json.dumps([self.images, sorted(self.sites), self.complete], separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Provenance":
        images, sites, complete = json.loads(text)
        return cls({content: Met(*met) for content, met in images.items()}, frozenset(sites), complete)

    def contacts(self, images: Images) -> dict[Sample, Contact]:
        """For those of `images` that the weights have met: themselves, as a copy, or through their group."""
        if not self.images:
            return {}
        known = [Identity(content, met.pixels, met.thumbnail) for content, met in self.images.items()]
        numbers = copy_sets([*known, *images.values()])
        by_rank = sorted(zip(numbers, self.images.values(), strict=False), key=lambda pair: RANK[pair[1].use])
        closest = dict(by_rank)
        copies = {sample: closest.get(number) for sample, number in zip(images, numbers[len(known) :], strict=True)}
        grouped = [(met.group, met.use) for _, met in by_rank]
        grouped += [(short_hash(group_key(one.group)), met.use) for one, met in copies.items() if met and one.group]
        groups = dict(sorted((pair for pair in grouped if pair[1] != "unlabelled"), key=lambda pair: RANK[pair[1]]))
        found = {}
        for sample, copy in copies.items():
            spellings = {sample.group, group_key(sample.group)} - {""}
            uses = [copy.use if copy else None, *(groups.get(short_hash(name)) for name in spellings)]
            if any(uses):
                found[sample] = Contact(max(filter(None, uses), key=RANK.__getitem__), copy)
        return found

    def standing(self, domain: str, samples: Sequence[Sample], contacts: Mapping[Sample, Contact]) -> Standing:
        """A domain is a known site if half of it is a source's images, or if it holds half of a source."""
        copies = [contacts[one].copy for one in samples if one in contacts]
        learnt = [copy for copy in copies if copy and copy.use in ("train", "val")]
        sizes, here = (Counter(met.site for met in some) for some in (self.images.values(), {*learnt}))
        if (
            domain.removesuffix(OWN_TEST) in self.sites
            or 2 * len(learnt) >= len(samples)
            or any(2 * here[s] >= sizes[s] for s in here)
        ):
            return "known site"
        if any(met.use in ("labelled", "unlabelled") for met in self.images.values()):
            return "after adapting"
        found = {contact.copy for contact in contacts.values()}
        lost_groups = any(met.group == UNKNOWN and met not in found for met in self.images.values())
        return "unverified" if not self.complete or (lost_groups and any(one.group for one in samples)) else "held out"


def images_of(split: Split, settings: DataSettings) -> Images:
    parts = [*members_of(split.sources), *members_of(split.target), *split.labelled, *split.unlabelled]
    return identify([*dict.fromkeys(parts)], settings)


def honest_split(dataset: Dataset, settings: DataSettings, earlier: Provenance | None = None) -> Split:
    """Images keep the side that they had for `earlier` weights. `audit` then decides which of them may be scored."""
    split = make_split(dataset, settings)
    images = images_of(split, settings)
    own = Provenance.of(split, images).contacts(images)
    doubles = {one for one in members_of(split.val) if (copy := own[one].copy) and copy.use == "train"}
    is_published = split.kind == "domainbed" or (split.kind == "official" and dataset.benchmark)
    kept = (
        doubles | {one for one in members_of(split.target) if one in own and own[one].copy} if is_published else set()
    )
    contacts = earlier.contacts(images) if earlier else {}
    pinned = {one: met.use == "val" for one, met in contacts.items() if met.use != "unlabelled" and one not in kept}

    groups = None
    if not is_published and any(2 * len(doubles.intersection(val)) > len(val) for val in split.val.values()):
        # Leaving the copies out would leave too little to validate on, so they are drawn together, as a group is.
        numbers = copy_sets([*images.values()], [sample.group for sample in images])
        groups = dict(zip(images, map(str, numbers), strict=True))
    return replace(
        make_split(dataset, settings, pinned, groups) if pinned or groups else split, doubles=frozenset(kept)
    )


@dataclass(frozen=True)
class Audit:
    """What may be scored of a split, by a model with some provenance."""

    split: Split
    """Without the images whose labels, copies or groups the weights have met. A domain may have none left."""
    roles: dict[str, Standing]
    """By target."""
    left_out: dict[str, int]
    copies: dict[str, int]
    """The copies of training images that published lists score all the same."""
    unseen: frozenset[Sample]
    """Where the model was adapted: the target images that had no part in that, if they are known."""

    @classmethod
    def of(cls, split: Split, provenance: Provenance, images: Images) -> "Audit":
        contacts = provenance.contacts(images)

        def rest(domains: ByDomain, *allowed: Use) -> ByDomain:
            met = {one for one, contact in contacts.items() if contact.use not in allowed} - split.doubles
            return {name: [one for one in samples if one not in met] for name, samples in domains.items()}

        val, target = rest(split.val, "val", "unlabelled"), rest(split.target, "unlabelled")
        before, after = split.val | split.target, val | target
        roles = {name: provenance.standing(name, samples, contacts) for name, samples in split.target.items()}
        adapted = [name for name in target if roles[name] == "after adapting" and UNKNOWN not in provenance.images]
        return cls(
            replace(split, val=val, target=target),
            roles,
            {name: count for name in before if (count := len(before[name]) - len(after[name]))},
            {name: count for name in after if (count := len(split.doubles.intersection(after[name])))},
            frozenset(one for name in adapted for one in target[name] if one not in contacts),
        )

    def require_images(self) -> None:
        for name, samples in (self.split.val | self.split.target).items():
            if not samples:
                setting, what = ("data.target", "image") if name in self.roles else ("data.sources", "validation image")
                raise UserError(
                    f"{setting}: the model would have learnt from every {what} of {name!r}, or from its copy or its "
                    "group, so none can be scored. Check the starting weights and the teacher, look for copies with "
                    "`sagnet-rp data check`, and give groups names that no other domain has"
                )
