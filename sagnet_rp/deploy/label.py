"""`label`: a site's next images, on a page where a person labels them without seeing the model's guess."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count as numbers
from pathlib import Path
from typing import get_args

from sagnet_rp.datasets.benchmarks import is_at_hand, read_dataset
from sagnet_rp.datasets.copies import Identity
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.identity import examine, settle_broken
from sagnet_rp.datasets.labels import Paths, StrPath, images_in
from sagnet_rp.deploy.run_data import unless_read_only
from sagnet_rp.deploy.site_answers import require_groups, with_labels_met
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.evaluation.pages import jpeg_url, render
from sagnet_rp.files.cache import short_hash
from sagnet_rp.files.images import read_image
from sagnet_rp.files.progress import notice
from sagnet_rp.files.text import printable
from sagnet_rp.files.threads import read_each
from sagnet_rp.files.writing import check_outputs, write_text
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.runs.provenance import Provenance
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder, load_model
from sagnet_rp.sites.draws import waiting_images
from sagnet_rp.sites.site import Draw, Purpose, Site, by_content, read_sites, site_of

PAGE, EXAMPLE_SIDE, EXAMPLES = "label.html", 96, 3
MOST = 5000
LARGE_SIDE, SMALL_SIDE, MOST_LARGE = 1280, 640, 500
"""The longer side of the images in the page, which is smaller in a page of very many."""


@dataclass(frozen=True)
class Drawn:
    page: Path
    images: list[str]
    """In the page's order, which is random. So any first part of them is a random sample too."""
    csv_name: str
    """What the browser calls the file of labels."""
    site: str
    earlier: int
    """How many images were drawn at this site for the same purpose before."""


def label(
    run: StrPath, *paths: Paths, count: int, out: StrPath, to: Purpose = "audit", site: str | None = None, seed: int = 0
) -> Drawn:
    """Write `out/label.html` for the site's next `count` images. None is drawn twice, or if the run has met its label.

    Args:
        run: A finished run, which remembers the draw.
        paths: The site's images: files, folders, or a CSV with the columns path and group.
        count: How many images to draw.
        out: The folder for the page.
        to: With teach, the images come from groups that the audit will not need.
        site: The site's name. By default it is known by its images, and named after their folder.
        seed: Decides the site's one random order, at its first draw.
    """
    if not 0 < count <= MOST:
        raise UserError(f"--count is from 1 to {MOST:,}, and not {count}")
    if to not in get_args(Purpose):
        raise UserError(f"--to is audit or teach, and not {to!r}")
    folder = RunFolder.of(run)
    page = Path(out).expanduser() / PAGE
    model = load_model(folder.require_model())
    provenance = folder.provenance()
    check_outputs([page], mark="Cannot tell", run=folder.path)
    if not (images := by_content(images_in(paths))):
        raise UserError("no image is left to label: none of these files can be opened")

    own = site_of(read_sites(folder.path), images, model.classes, site)
    if not own.drawn("audit") and not own.drawn("teach"):
        own.seed = seed
    elif seed not in (0, own.seed):
        notice(f"The draw at {own.name} goes on in the order that it began with, so --seed has no effect.")
    earlier = len(own.drawn(to))
    chosen = _next_images(own, to, count, provenance, model.preprocessing)
    if to == "audit":
        require_groups(provenance, own, chosen)

    samples = [own.sample(content, labelled=False) for content in chosen]
    side = LARGE_SIDE if len(chosen) <= MOST_LARGE else SMALL_SIDE
    urls = _urls(samples, side, model.preprocessing)
    examples = _examples(folder)
    round_number = _set_aside(page)
    csv_name = page.parent.resolve().name + (f"-{round_number}.csv" if round_number > 1 else ".csv")
    task = {
        "key": short_hash([chosen, model.classes]),
        "file": csv_name,
        "classes": [
            {"name": name, "examples": _urls(examples.get(name, [])[:EXAMPLES], EXAMPLE_SIDE, model.preprocessing)}
            for name in model.classes
        ],
        "images": [
            {"path": sample.path, "group": sample.group, "sha256": content, "url": url}
            for sample, content, url in zip(samples, chosen, urls, strict=True)
        ],
    }
    write_text(page, render("label.html.jinja", "sagnet_rp.deploy", task=task, nonce=secrets.token_hex(16)))
    own.draws.append(Draw(purpose=to, images=chosen))
    if folder.record.is_file():
        with unless_read_only(folder.path, "it does not remember this draw, and the next one will repeat it"):
            own.save(folder.path)
    return Drawn(page, [sample.path for sample in samples], csv_name, own.name, earlier)


def _next_images(site: Site, purpose: Purpose, count: int, provenance: Provenance, reading: Preprocessing) -> list[str]:
    """Return the next images that can be read and whose labels the model has not met, each different from the rest."""
    waiting = waiting_images(site, purpose)
    size = count
    chosen: dict[str, str] = {}
    unreadable: list[object] = []
    while waiting and len(chosen) < count:
        batch = site.at_hand(waiting[:size])
        waiting = waiting[size:]
        size *= 2  # each batch is compared with all that the model has met, so there must be few
        paths = [site.images[content].path for content in batch]
        identities: dict[str, Identity] = {}
        for content, path, found in zip(
            batch, paths, examine(paths, reading.value_range, reading.tolerate_truncated), strict=True
        ):
            if isinstance(found, UserError):
                unreadable.append(found)
            elif printable(path) != path:
                unreadable.append(f"{path}: a CSV cannot hold this name")
            else:
                identities[content] = found
        met = with_labels_met(provenance, site, identities)
        for content, identity in identities.items():
            if content not in met and len(chosen) < count:
                chosen.setdefault(identity.pixels, content)

    if unreadable:
        notice(f"Passed over {len(unreadable)}: {first_few(unreadable, 3)}")
    reason = "The others were drawn before, or the model has met their labels or their groups"
    if not chosen:
        raise UserError(f"no image of {site.name} is left to label. {reason}")
    if len(chosen) < count:
        notice(f"Only {len(chosen)} different images are left. {reason}.")
    return list(chosen.values())


def _urls(samples: Sequence[Sample], side: int, reading: Preprocessing) -> list[str]:
    def url(sample: Sample) -> str:
        return jpeg_url(read_image(Path(sample.path), reading.value_range, reading.tolerate_truncated), side)

    return list(read_each(url, samples))


def _set_aside(page: Path) -> int:
    """Keep an earlier page in this folder, whose labels may be unsaved. Return the number of the new one's round."""
    if not page.exists():
        return 1
    number = next(number for number in numbers(1) if not page.with_stem(f"{page.stem}-{number}").exists())
    notice(f"The earlier page is now {page.rename(page.with_stem(f'{page.stem}-{number}'))}.")
    return number + 1


def _examples(folder: RunFolder) -> dict[str, list[Sample]]:
    """Return the images of the run's sources by class, in a random order, if its data is at hand."""
    found: dict[str, list[Sample]] = {}
    with suppress(UserError, OSError):
        data = folder.settings().data
        sources = read_result(folder.result).sources
        if is_at_hand(data):
            samples = [one for one in settle_broken(read_dataset(data), data).samples if one.domain in sources]
            for sample in sorted(samples, key=lambda one: short_hash(one.key)):
                found.setdefault(sample.label, []).append(sample)
    if not found:
        notice("The run's data is not at hand, so the page has no examples of the classes.")
    return found
