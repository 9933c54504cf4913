"""Taking files of labels into a site, also when the images have moved since they were labelled."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from sagnet_rp.datasets.dataset import Sample, with_patients
from sagnet_rp.datasets.labels import LabelRow, label_rows
from sagnet_rp.datasets.paths import FileFinder
from sagnet_rp.errors import UserError, about, first_few
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.text import canonical
from sagnet_rp.files.walk import find_images, subfolders
from sagnet_rp.sites.draws import audit_order
from sagnet_rp.sites.site import Draw, Label, Site, by_content

FEWEST_UNDRAWN = 5
TRIED = 8  # images that a folder is tried on, to tell whether the site has moved there


def labelled_images(
    files: Sequence[Path], classes: Sequence[str], sites: Sequence[Site], images: Sequence[Sample] = ()
) -> dict[str, Sample]:
    """Return the labels of these files by each image's hash. A later file corrects an earlier one.

    An image that is not where a file says is looked up among the `images` that were given, and those of the `sites`.
    """
    known = _KnownImages(sites, images)
    found: dict[str, Sample] = {}
    for file in files:
        rows = label_rows(file, classes)
        finder = FileFinder(file.parent)
        paths = [finder.at(Path(row.name.replace("\\", "/"))) for row in rows]
        hashes = iter(content_hashes([path for path in paths if path]))
        own: dict[str, Sample] = {}
        for row, path in zip(rows, paths, strict=True):
            with about(row.place):
                content = next(hashes) if path else ""
                if not content or row.sha256 not in ("", content):
                    content, path = known.find(row, finder)
                sample = Sample(str(path), "", row.label, str(path), row.group)
                first = own.setdefault(content, sample)
                if first.label != sample.label:
                    twin = "" if first.path == sample.path else f" as its copy {first.path},"
                    raise UserError(f"{path} is listed before,{twin} with another label")
        found |= own
    return dict(zip(found, with_patients([*found.values()]), strict=True))


class _KnownImages:
    """Finds an image by its hash, by the path that it once had, or by the end of its path."""

    def __init__(self, sites: Sequence[Site], images: Sequence[Sample]) -> None:
        recorded = {content: image.path for site in sites for content, image in site.images.items()}
        given = {content: sample.path for content, sample in by_content(images).items()}
        self.path_of = recorded | given
        self.by_name = defaultdict(set)
        for content, path in (*recorded.items(), *given.items()):
            parts = PurePosixPath(canonical(path)).parts
            for name in (parts[-1], parts[-1].replace(" ", "_")):  # as Label Studio renames an upload
                self.by_name[name].add((parts, content))

    def find(self, row: LabelRow, finder: FileFinder) -> tuple[str, Path]:
        if row.sha256 in self.path_of:
            return row.sha256, Path(self.path_of[row.sha256])
        parts = PurePosixPath(canonical(row.name).replace("\\", "/")).parts
        matches = [
            (_common_ending(parts, other), content) for other, content in self.by_name[parts[-1] if parts else ""]
        ]
        best = sorted({content for length, content in matches if length == max(matches)[0]})
        if len(best) > 1:
            raise UserError(f"{row.name} could be {first_few([self.path_of[content] for content in best], 3)}")
        if best and not row.sha256:
            return best[0], Path(self.path_of[best[0]])
        try:
            path, _ = finder.find(row.name if not Path(row.name).is_absolute() else parts[-1])
        except UserError as error:
            raise UserError(f"{error if 'could be' in str(error) else f'{row.name} does not exist'}{MOVED}") from None
        (content,) = content_hashes([path])
        if row.sha256 not in ("", content):
            raise UserError(f"{path} is no longer the image that was labelled{MOVED}")
        return content, path


MOVED = ". If the images have moved, give their folder too"


def _common_ending(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = [*zip(reversed(first[:-1]), reversed(second[:-1]), strict=False)]
    return next((length for length, (one, other) in enumerate(pairs) if one != other), len(pairs))


def with_labelled(images: Sequence[Sample], labelled: dict[str, Sample]) -> dict[str, Sample]:
    """Return all these images by their hashes. One that is in both has the group that either gives it."""
    found = by_content(images)
    for content, sample in labelled.items():
        found[content] = sample._replace(group=sample.group or found.get(content, sample).group)
    return found


def add_labels(site: Site, labelled: dict[str, Sample]) -> None:
    """Keep these labels in the site. One that is only repeated keeps its date."""
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    for content, sample in labelled.items():
        if content not in site.labels or site.labels[content].label != sample.label:
            site.labels[content] = Label(label=sample.label, given=now)


def follow_move(site: Site, needed: Iterable[str], near: Sequence[Path] = ()) -> None:
    """Point the site to its folder's new place, if that lies beside its old one, or in or just below one of `near`."""
    needed = list(needed)
    at_hand = set(site.at_hand(needed))
    lost = [content for content in needed if content not in at_hand]
    lost = [content for content in lost if Path(site.images[content].path).is_relative_to(site.root)]
    if not lost:
        return
    tried = lost[:: max(1, len(lost) // TRIED)]
    relative = [Path(site.images[content].path).relative_to(site.root) for content in tried]
    for root in _folders_near([*near, Path(site.root).parent, Path.cwd()]):
        if not (root / relative[0]).exists() and not (root / relative[-1]).exists():
            continue
        if any(map(str.__eq__, tried, content_hashes([root / path for path in relative]))):
            for content, image in site.images.items():
                if content not in at_hand and Path(image.path).is_relative_to(site.root):
                    image.path = str(root.absolute() / Path(image.path).relative_to(site.root))
            site.root = str(root.absolute())
            return


def _folders_near(places: Sequence[Path]) -> Iterable[Path]:
    """Yield these folders, then their subfolders, and then those of those."""
    level = list(places)
    for _ in range(2):
        yield from level
        below = []
        for folder in level:
            with suppress(OSError):
                below += subfolders(folder)
        level = below
    yield from level


def recognise_draw(site: Site, labelled: Container[str], met: Container[str]) -> None:
    """Record these labels as a draw if they are the next images of the site's folder in the audit's order.

    That cannot happen by chance. It tells a draw that another run made, or a release that kept no record of draws.
    """
    drawn = {*site.drawn("audit"), *site.drawn("teach")}
    new = {content for content in site.labels if content in labelled and content not in drawn}
    if not new or not Path(site.root).is_dir():
        return
    whole = site.model_copy(deep=True)
    whole.add(by_content([Sample(str(path), "", "", "") for path in find_images(Path(site.root))]))
    order = [content for content in audit_order(whole) if content not in drawn and content not in met]
    last = max((place for place, content in enumerate(order) if content in new), default=-1)
    first_part = [content for content in order[: last + 1] if content in new]
    gaps = last + 1 - len(first_part)  # unreadable files and copies, which a draw passes over
    if min(len(first_part), len(order) - last - 1) >= FEWEST_UNDRAWN + gaps and gaps <= len(first_part) / 20:
        site.images = whole.images | site.images
        site.draws.append(Draw(purpose="audit", images=first_part))


def take_for_audit(site: Site, labelled: Sequence[str], met: Container[str], is_random: bool) -> list[str]:
    """Record what these labelled images are to the audit, and return those that are none of our own draws."""
    recognise_draw(site, set(labelled), met)
    audited = set(site.drawn("audit"))
    for_teaching = set(site.drawn("teach"))
    others = [content for content in labelled if content not in audited and content not in for_teaching]
    if is_random and others:
        site.draws.append(Draw(purpose="audit", images=others, is_stated=True))
    known = {content for draw in site.draws if draw.purpose != "teach" for content in draw.images}
    if chosen := [content for content in labelled if content not in known and content not in met]:
        site.draws.append(Draw(purpose="classes", images=chosen))
    return others
