"""A site: a place where a model is used, with its images, their groups, its draws and every label given there.

A run keeps each of its sites in `sites/<id>.json`, and its descendants inherit them.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from sagnet_rp.datasets.dataset import Sample, group_key, plain_name
from sagnet_rp.files.cache import content_hashes, short_hash
from sagnet_rp.files.formats import FORMAT, as_record, read_json
from sagnet_rp.files.writing import write_json

SITES = "sites"
Purpose = Literal["audit", "teach"]


class SiteImage(BaseModel):
    path: str
    """Where it was last seen."""
    group: str = ""


class Label(BaseModel):
    label: str
    """Blank where the labeller could not tell."""
    given: str
    """When it was taken in. A later label corrects an earlier one."""


class Draw(BaseModel):
    """Images that were handed out for labelling together, in their order, or that came with their labels."""

    purpose: Purpose | Literal["classes"]
    """Images that the user chose in any way can only give figures by class."""
    images: list[str]
    is_stated: bool = False
    """Whether they are the user's own sample, who has stated that it is random."""


class Site(BaseModel):
    """Images are known by the SHA-256 of their files, so they may move. Nothing is ever taken out of a site."""

    format: int = FORMAT
    id: str
    name: str
    root: str
    """The folder that held its images when they were last seen."""
    seed: int = 0
    """Decides the one random order of its images."""
    images: dict[str, SiteImage] = {}
    draws: list[Draw] = []
    labels: dict[str, Label] = {}
    teaching: list[str] = []
    """The images whose labels `adapt` was given, and so uses again."""

    def add(self, samples: Mapping[str, Sample]) -> None:
        """Take in images by their hashes, or their new places. An image keeps its group unless it is given one."""
        for content, sample in samples.items():
            known = self.images.get(content)
            group = group_key(sample.group) or (known.group if known else "")
            self.images[content] = SiteImage(path=os.path.abspath(sample.path), group=group)  # noqa: PTH100

    def merge(self, other: "Site") -> None:
        """Take in the images, draws and labels that another run has recorded of this site."""
        self.images = other.images | self.images
        self.draws += [draw for draw in other.draws if draw not in self.draws]
        for content, label in other.labels.items():
            if content not in self.labels or label.given > self.labels[content].given:
                self.labels[content] = label

    def sample(self, content: str, labelled: bool = True) -> Sample:
        image = self.images[content]
        label = self.labels.get(content) if labelled else None
        return Sample(image.path, self.name, label.label if label else "", image.path, image.group)

    def drawn(self, purpose: Purpose) -> list[str]:
        return [content for draw in self.draws if draw.purpose == purpose for content in draw.images]

    def at_hand(self, contents: Iterable[str]) -> list[str]:
        """Return those of these images that are still where they were last seen."""
        wanted = list(contents)
        found = content_hashes([self.images[content].path for content in wanted])
        return [content for content, digest in zip(wanted, found, strict=True) if digest == content]

    def save(self, run: Path) -> None:
        write_json(run / SITES / f"{self.id}.json", self.model_dump())


def read_sites(*runs: Path) -> list[Site]:
    """Return the sites of these runs. What several of them know of one site is merged into the first one's record."""
    sites: dict[str, Site] = {}
    for run in runs:
        for file in sorted((run / SITES).glob("[!.]*.json")):
            site = as_record(Site, read_json(file), file, "a site's record")
            known = sites.get(site.id) or _sharing_images(sites.values(), site.images)
            if known:
                known.merge(site)
            else:
                sites[site.id] = site
    return list(sites.values())


def inherit_sites(parents: Sequence[Path], run: Path) -> None:
    for site in read_sites(*parents):
        site.save(run)


def by_content(samples: Sequence[Sample]) -> dict[str, Sample]:
    """Return the different files among these by their hashes. Those that cannot be opened are left out."""
    hashes = content_hashes([sample.path for sample in samples])
    return {digest: sample for digest, sample in zip(hashes, samples, strict=True) if digest}


def site_of(sites: Sequence[Site], samples: Mapping[str, Sample], classes: Sequence[str], name: str | None) -> Site:
    """Return the site that these images are from, with the images added. It is a new one if no known site fits.

    A site is known by its name, or else by having the images, or else by lying in the same folder.
    """
    root = _root_of([sample.path for sample in samples.values()], classes)
    site = next((site for site in sites if site.name == name), None) or _sharing_images(sites, samples)
    if site is None and name is None:
        site = next((site for site in sites if root.is_relative_to(site.root)), None)
    if site is None:
        site = Site(id=short_hash([name, min(samples)]), name=name or _free_name(root, sites), root=str(root))
    site.name = name or site.name
    if not root.is_relative_to(site.root):
        site.root = str(root)
    site.add(samples)
    return site


def _sharing_images(sites: Iterable[Site], contents: Collection[str]) -> Site | None:
    """Return the site that has most of these images, or half of whose own are among them."""
    shared = [(sum(content in site.images for content in contents), site) for site in sites]
    count, site = max(shared, key=lambda pair: pair[0], default=(0, None))
    return site if site and count and 2 * count >= min(len(contents), len(site.images)) else None


def _root_of(paths: Sequence[str], classes: Sequence[str]) -> Path:
    """Return the folder that holds all these files. A class's folder is a part of the one above it."""
    shared = Path(os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths]))  # noqa: PTH100, PTH120
    return shared.parent if plain_name(shared.name) in classes else shared


def _free_name(root: Path, sites: Sequence[Site]) -> str:
    name = plain_name(root.name) or "the site"
    return plain_name(str(root)) if any(site.name == name for site in sites) else name
