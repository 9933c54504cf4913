"""The one random order of a site's images: which come next for the audit or for teaching, and which are audited."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass

from sagnet_rp.files.cache import short_hash
from sagnet_rp.sites.site import Purpose, Site

AUDITED = 0.8
"""The share of the groups that the audit uses up before it turns to the others, from which teaching draws."""


def audit_order(site: Site) -> list[str]:
    """Return all images in the audit's order, in which any first part has each group in proportion to its size.

    So every image has the same chance, and a sample holds as many different groups as it can.
    """
    places = {}
    for position, members in _groups(site):
        is_reserved = position >= AUDITED
        offset = (position - AUDITED) / (1 - AUDITED) if is_reserved else position / AUDITED
        for rank, content in enumerate(members):
            places[content] = (is_reserved, (rank + offset) / len(members))
    return sorted(places, key=places.__getitem__)


def teaching_order(site: Site) -> list[str]:
    """Return all images from the end that the audit reaches last: one of each reserved group, then a second..."""
    places = {}
    for position, members in _groups(site):
        for rank, content in enumerate(members):
            places[content] = (0, rank, -position) if position >= AUDITED else (1, -position, rank)
    return sorted(places, key=places.__getitem__)


def _groups(site: Site) -> Iterator[tuple[float, list[str]]]:
    """Yield each group's random position from 0 to 1, and its images in random order. A lone image is its own group."""
    members = defaultdict(list)
    for content in sorted(site.images, key=lambda content: short_hash([site.seed, content])):
        members[site.images[content].group or content].append(content)
    for group, contents in members.items():
        yield int(short_hash([site.seed, group]), 16) / 2**64, contents


def waiting_images(site: Site, purpose: Purpose) -> list[str]:
    """Return the images that are next for this purpose. None was drawn before, or shares a group with the other's."""
    audited = site.drawn("audit")
    teaching = [*site.drawn("teach"), *site.teaching]
    others = teaching if purpose == "audit" else audited
    closed_groups = {site.images[content].group for content in others} - {""}
    taken = {*audited, *teaching}
    order = audit_order(site) if purpose == "audit" else teaching_order(site)
    return [one for one in order if one not in taken and site.images[one].group not in closed_groups]


@dataclass(frozen=True)
class RandomSample:
    """The labelled images that stand for the site as a whole."""

    images: list[str]
    skipped: int
    """How many of them were passed over without a label, and so count as "cannot tell"."""
    spoilt: int
    """Labelled images that no longer count, because some of their draw were picked to teach with."""


def random_sample(site: Site, taught: Container[str]) -> RandomSample:
    """Return each audit draw as far as its last label, for a model that has learnt the labels of `taught`.

    Teaching with the first images of our own draw leaves the rest random. Teaching with any others may have taken out
    just the mistakes, and so ends that draw.
    """
    images: list[str] = []
    spoilt = 0
    for draw in site.draws:
        labelled = [place for place, content in enumerate(draw.images) if content in site.labels]
        if draw.purpose != "audit" or not labelled:
            continue
        done = draw.images[: labelled[-1] + 1]
        start = next((place for place, content in enumerate(done) if content not in taught), len(done))
        rest = [content for content in done[start:] if content not in taught]
        if len(rest) == len(done) - (0 if draw.is_stated else start):
            images += rest
        else:
            spoilt += len(rest)
    images = list(dict.fromkeys(images))
    return RandomSample(images, sum(content not in site.labels for content in images), spoilt)


def chosen_sample(site: Site, taught: Container[str]) -> list[str]:
    """Return the labelled images that the user chose, from the files of which none was picked to teach with."""
    draws = [draw.images for draw in site.draws if draw.purpose == "classes"]
    return [content for images in draws if not any(one in taught for one in images) for content in images]
