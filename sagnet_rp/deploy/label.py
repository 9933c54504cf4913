"""A random sample of a site's images, on a page where a person labels them without seeing the model's guess."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sagnet_rp.datasets.benchmarks import is_at_hand, read_dataset
from sagnet_rp.datasets.copies import Identity
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.identity import examine, settle_broken
from sagnet_rp.deploy.run_data import Paths, StrPath, images_in
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.evaluation.pages import jpeg_url, render
from sagnet_rp.files.cache import content_hashes, short_hash
from sagnet_rp.files.images import read_image
from sagnet_rp.files.progress import notice
from sagnet_rp.files.text import printable
from sagnet_rp.files.threads import read_each
from sagnet_rp.files.writing import check_outputs, write_text
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder, load_model

PAGE, SIDE, EXAMPLE_SIDE, EXAMPLES = "label.html", 512, 96, 3
MOST = 5000


@dataclass(frozen=True)
class Drawn:
    page: Path
    images: list[str]
    """In the page's order, which is random. So any first part of them is a random sample too."""
    csv_name: str
    """What the browser calls the file of labels."""


def label(run: StrPath, *paths: Paths, count: int, out: StrPath, seed: int = 0) -> Drawn:
    """Write `out/label.html` for `count` images of `paths`. None is drawn whose label the run has met."""
    if not 0 < count <= MOST:
        raise UserError(f"--count is from 1 to {MOST:,}, and not {count}")
    folder, page = RunFolder.of(run), Path(out).expanduser() / PAGE
    model, files, provenance = load_model(folder.require_model()), images_in(paths), folder.provenance()
    check_outputs([page], mark="Cannot tell", run=folder.path)
    reading = model.preprocessing.value_range, model.preprocessing.tolerate_truncated

    waiting = [
        file
        for _, file in sorted(
            (short_hash([seed, key]), file) for key, file in zip(content_hashes(files), files, strict=True)
        )
    ]
    chosen: dict[str, Sample] = {}
    passed: list[object] = []
    while waiting and len(chosen) < count:
        batch, waiting = waiting[: count - len(chosen)], waiting[count - len(chosen) :]
        found = dict(
            zip((Sample(str(file.absolute()), "", "", "") for file in batch), examine(batch, *reading), strict=True)
        )
        contacts = provenance.contacts({one: image for one, image in found.items() if isinstance(image, Identity)})
        for one, image in found.items():
            if isinstance(image, UserError) or printable(one.path) != one.path or "\\" in one.path:
                passed.append(image if isinstance(image, UserError) else f"{one.path}: a CSV cannot hold this name")
            elif one not in contacts or contacts[one].use == "unlabelled":
                chosen.setdefault(image.pixels, one)
    if passed:
        notice(f"Passed over {len(passed)}: {first_few(passed, 3)}")
    if not chosen:
        raise UserError("no image is left to label: the model has met the labels of all that can be read")
    if len(chosen) < count:
        notice(f"There are only {len(chosen)} different images whose labels the model has not met.")

    def shown(samples: Sequence[Sample], side: int) -> list[str]:
        return list(read_each(lambda sample: jpeg_url(read_image(Path(sample.path), *reading), side), samples))

    images, examples = [one.path for one in chosen.values()], _examples(folder)
    task = {
        "key": short_hash([images, [*chosen], model.classes]),
        "file": f"{page.parent.resolve().name}.csv",
        "classes": [
            {"name": name, "examples": shown(examples.get(name, [])[:EXAMPLES], EXAMPLE_SIDE)} for name in model.classes
        ],
        "images": [
            {"path": path, "url": url} for path, url in zip(images, shown([*chosen.values()], SIDE), strict=True)
        ],
    }
    write_text(page, render("label.html.jinja", "sagnet_rp.deploy", task=task, nonce=secrets.token_hex(16)))
    return Drawn(page, images, str(task["file"]))


def _examples(folder: RunFolder) -> dict[str, list[Sample]]:
    """By class, at random from the run's sources, if its data is at hand."""
    found: dict[str, list[Sample]] = {}
    with suppress(UserError, OSError):
        data, sources = folder.settings().data, read_result(folder.result).sources
        if is_at_hand(data):
            samples = [one for one in settle_broken(read_dataset(data), data).samples if one.domain in sources]
            for sample in sorted(samples, key=lambda one: short_hash(one.key)):
                found.setdefault(sample.label, []).append(sample)
    if not found:
        notice("The run's data is not at hand, so the page has no examples of the classes.")
    return found
