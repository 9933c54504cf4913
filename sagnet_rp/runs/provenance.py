"""Which images a model's weights have met, and in what role. This alone decides what is held out."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from sagnet_rp.datasets.copies import Identity, copy_sets, look_alikes
from sagnet_rp.datasets.dataset import ONLY_DOMAIN, OWN_TEST, Sample, group_key
from sagnet_rp.datasets.identity import identify
from sagnet_rp.datasets.splits import Split, members_of
from sagnet_rp.files.cache import short_hash
from sagnet_rp.settings.data import DataSettings

Use = Literal["unlabelled", "val", "labelled", "train"]
"""What an image was used for, from the use that teaches a model least to the one that teaches it most."""
RANK = {use: rank for rank, use in enumerate(get_args(Use))}
TargetRole = Literal["held out", "after adapting", "known site", "trained on", "unverified"]
Images = Mapping[Sample, Identity]
UNKNOWN = "?"
"""Stands for a group, or for images, that the weights have met and that are no longer known."""
MOST_DETAILED = 5000
"""Of more images than this, only those that look like another keep their large thumbnail, which takes 3 kB."""


class SeenImage(NamedTuple):
    """The record of one image. Its fields are stored in this order."""

    use: Use
    site: str = ""
    group: str = ""
    """A hash of the group's name."""
    pixels: str = ""
    thumbnail: str = ""
    detail: str = ""
    taught: bool = False
    """Whether a teacher labelled it, or its group, for this model."""


class Contact(NamedTuple):
    """How the weights have met an image."""

    use: Use
    """The strongest use of the image itself, of a copy, or of another image of its group."""
    copy: SeenImage | None
    """The record of the image or of a copy. None where only its group was met."""
    taught: bool = False
    """Whether a teacher labelled the image, a copy or its group for this model."""

    @property
    def has_label(self) -> bool:
        """Whether the weights were given any label for it, be that a person's or a teacher's."""
        return self.use != "unlabelled" or self.taught


@dataclass(frozen=True)
class Provenance:
    """All images that a model and its ancestors have met. `first | second` is that of a model with both parents."""

    images: Mapping[str, SeenImage] = field(default_factory=dict)
    """By the hash of their bytes."""
    sites: frozenset[str] = frozenset()
    """The names of the sources. A name can keep a domain from counting as held out, and never makes it so."""
    complete: bool = True

    @classmethod
    def of(cls, split: Split, images: Images, has_teacher: bool = False) -> "Provenance":
        """Return the provenance of a model that has met all of `split` but its targets."""
        samples_by_use: dict[Use, Sequence[Sample]] = {
            "unlabelled": split.unlabelled,
            "val": members_of(split.val),
            "labelled": split.labelled,
            "train": members_of(split.train),
        }
        seen = {}
        for use, samples in samples_by_use.items():  # a stronger use replaces a weaker one
            for sample in samples:
                image = images[sample]
                group = short_hash(group_key(sample.group)) if sample.group else ""
                taught = has_teacher and use == "unlabelled"
                seen[image.content] = SeenImage(
                    use, sample.domain, group, image.pixels, image.thumbnail, image.detail, taught
                )
        return cls(seen, frozenset(split.train))

    def __or__(self, other: "Provenance") -> "Provenance":
        images = dict(self.images)
        for content, theirs in other.images.items():
            images[content] = _merged(images[content], theirs) if content in images else theirs
        return Provenance(images, self.sites | other.sites, self.complete and other.complete)

    @property
    def has_met_a_new_site(self) -> bool:
        return any(image.use in ("labelled", "unlabelled") for image in self.images.values())

    def for_export(self) -> "Provenance":
        """Return it without names, their hashes and thumbnails. Only whoever has an image can match what is left."""
        site_numbers: dict[str, str] = {}
        images = {}
        for content, image in sorted(self.images.items()):
            site = site_numbers.setdefault(image.site, f"#{len(site_numbers)}")
            group = UNKNOWN if image.group else ""
            images[content] = SeenImage(image.use, site, group, image.pixels, taught=image.taught)
        return Provenance(images, frozenset(), self.complete)

    def to_json(self) -> str:
        images = dict(self.images)
        if len(images) > MOST_DETAILED:
            alike = {row for pair in look_alikes(self._identities()) for row in pair}
            for row, (content, image) in enumerate(self.images.items()):
                images[content] = image if row in alike else image._replace(detail="")
        return json.dumps([images, sorted(self.sites), self.complete], separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Provenance":
        images, sites, complete = json.loads(text)
        return cls({content: SeenImage(*fields) for content, fields in images.items()}, frozenset(sites), complete)

    def contacts(self, images: Images) -> dict[Sample, Contact]:
        """Return a contact for each of `images` that the weights have met: itself, as a copy, or through its group."""
        if not self.images:
            return {}
        copies = self._copies(images)

        # A group counts as met if the record names it, or if one of its images here is a copy of one in the record.
        members = [(seen.group, seen) for seen in self.images.values() if seen.group]
        members += [(short_hash(group_key(sample.group)), seen) for sample, seen in copies.items() if sample.group]
        groups = _strongest(pair for pair in members if pair[1].use != "unlabelled" or pair[1].taught)

        contacts = {}
        for sample in images:
            spellings = {sample.group, group_key(sample.group)} - {""}
            records = [copies.get(sample), *(groups.get(short_hash(name)) for name in spellings)]
            if found := [seen for seen in records if seen]:
                strongest = max(found, key=_strength)
                contacts[sample] = Contact(strongest.use, copies.get(sample), strongest.taught)
        return contacts

    def role_of(self, domain: str, samples: Sequence[Sample], contacts: Mapping[Sample, Contact]) -> TargetRole:
        """Return what a score on these images of one domain may be called."""
        if self.knows_site(domain, samples, contacts):
            return "known site"
        if self.has_met_a_new_site:
            return "after adapting"
        recognised = {contact.copy for contact in contacts.values()}
        has_lost_groups = any(seen.group == UNKNOWN and seen not in recognised for seen in self.images.values())
        if not self.complete or (has_lost_groups and any(sample.group for sample in samples)):
            return "unverified"
        return "held out"

    def knows_site(self, domain: str, samples: Sequence[Sample], contacts: Mapping[Sample, Contact]) -> bool:
        """Whether a domain has a source's name, consists half of sources' images, or holds half of one source."""
        if domain != ONLY_DOMAIN and domain.removesuffix(OWN_TEST) in self.sites:
            return True
        copies = [contacts[sample].copy for sample in samples if sample in contacts]
        learnt = [copy for copy in copies if copy and copy.use in ("train", "val")]
        source_sizes = Counter(seen.site for seen in self.images.values())
        found_here = Counter(seen.site for seen in set(learnt))
        holds_half_a_source = any(2 * count >= source_sizes[site] for site, count in found_here.items())
        return holds_half_a_source or 2 * len(learnt) >= len(samples)

    def _identities(self) -> list[Identity]:
        return [Identity(content, seen.pixels, seen.thumbnail, seen.detail) for content, seen in self.images.items()]

    def _copies(self, images: Images) -> dict[Sample, SeenImage]:
        """Return, for each image that has copies in the record, the copy with the strongest use."""
        numbers = copy_sets([*self._identities(), *images.values()])
        own_numbers = numbers[: len(self.images)]
        their_numbers = numbers[len(self.images) :]
        by_set = _strongest(zip(own_numbers, self.images.values(), strict=True))
        return {
            sample: by_set[number] for sample, number in zip(images, their_numbers, strict=True) if number in by_set
        }


def _strength(seen: SeenImage) -> tuple[int, bool]:
    return RANK[seen.use], seen.taught


def _strongest(records: Iterable[tuple[object, SeenImage]]) -> dict[object, SeenImage]:
    """Return the record with the strongest use under each key."""
    found: dict[object, SeenImage] = {}
    for key, seen in records:
        if key not in found or _strength(seen) >= _strength(found[key]):
            found[key] = seen
    return found


def _merged(first: SeenImage, second: SeenImage) -> SeenImage:
    """Return the stronger of two records of one image, with whatever only the other knows of it."""
    stronger, weaker = (first, second) if _strength(first) > _strength(second) else (second, first)
    is_exported = stronger.site.startswith("#") and not stronger.thumbnail
    named = weaker if is_exported and weaker.thumbnail else stronger
    return SeenImage(
        stronger.use,
        named.site or weaker.site,
        named.group or weaker.group,
        stronger.pixels or weaker.pixels,
        stronger.thumbnail or weaker.thumbnail,
        stronger.detail or weaker.detail,
        stronger.taught,
    )


def images_of(split: Split, settings: DataSettings) -> Images:
    """Return the identity of every image in any part of the split."""
    samples = [*members_of(split.sources), *members_of(split.target), *split.labelled, *split.unlabelled]
    return identify([*dict.fromkeys(samples)], settings)
