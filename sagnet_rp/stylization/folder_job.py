"""`stylize` on files and folders: it resumes, records what it made, and carries on past a bad file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

from sagnet_rp.errors import UserError, describe
from sagnet_rp.files.progress import notice, progress
from sagnet_rp.files.walk import SUFFIXES, UNREAD
from sagnet_rp.files.writing import atomic, check_outputs
from sagnet_rp.settings.style import StylizeSettings
from sagnet_rp.stylization.images import check_suffix, file_bytes, save_image
from sagnet_rp.stylization.manifest import (
    Entry,
    Named,
    Task,
    all_pairs,
    append_entry,
    blended,
    gather,
    random_pairs,
    read_manifest,
    stamps,
)

UNRECORDED = {"device", "precision", "max_megapixels", "encoder", "decoder", "rp_may_yield"}
"""Settings that a resumed job may change. The weights are recorded by their digests instead."""


class Renderer(Protocol):
    """What a job needs of a `Stylizer`."""

    settings: StylizeSettings

    @property
    def loaded(self) -> Any: ...
    def styles(self, style: Sequence[Path]) -> Any: ...
    def stylize(self, content: Path, styles: Any) -> tuple[Any, str]: ...


@dataclass
class JobReport:
    out: Path
    written: int = 0
    skipped: int = 0
    """Outputs that an earlier run had made."""
    failed: dict[str, str] = field(default_factory=dict)
    """The reason, for each input that could not be used."""


def run_job(
    stylizer: Renderer, content: list[Path], style: list[Path], out: Path, random_style: bool, overwrite: bool
) -> JobReport:
    """`out` is an image if it is named like one, and else a folder."""
    blend = bool(stylizer.settings.style_weights)
    if blend and random_style:
        raise UserError("--style_weights blends the styles and --random_style picks one: give only one of the two")
    if out.is_file() or (out.suffix.lower() in {*SUFFIXES, *UNREAD, ".pdf"} and not out.is_dir()):
        return _one_image(stylizer, gather(content), gather(style), out, random_style)
    return FolderJob(stylizer, out, overwrite).run(content, style, random_style)


def _one_image(stylizer: Renderer, contents: Named, styles: Named, out: Path, random_style: bool) -> JobReport:
    check_suffix(out)
    check_outputs([out], [*contents.values(), *styles.values()])
    if random_style:
        tasks = random_pairs(contents, styles, stylizer.settings.seed, readable=lambda _: True)
    else:
        tasks = (blended if stylizer.settings.style_weights else all_pairs)(contents, styles)
    if len(tasks) > 1:
        raise UserError(f"{out} is one file, for {len(tasks)} images. Give a folder, or blend with --style_weights")
    save_image(stylizer.stylize(tasks[0].content, stylizer.styles(tasks[0].styles))[0], out)
    return JobReport(out, written=1)


def _recorded(settings: StylizeSettings) -> dict[str, Any]:
    unused = set() if settings.method == "styleid" else {"styleid"}
    return settings.model_dump(mode="json", exclude=UNRECORDED | unused)


def _with_defaults(entry: Entry) -> Entry:
    """The entry as this release would write it: a setting that its release lacked had its default."""
    try:
        return replace(entry, settings=_recorded(StylizeSettings.model_validate(entry.settings)))
    except ValueError:
        return entry


class FolderJob:
    """Works through one style at a time, so that each is encoded once and only one is held."""

    def __init__(self, stylizer: Renderer, out: Path, overwrite: bool) -> None:
        self.stylizer, self.out, self.overwrite = stylizer, out, overwrite
        self.settings = _recorded(stylizer.settings)
        self.earlier = read_manifest(out)
        self.report = JobReport(out)

    def run(self, content: list[Path], style: list[Path], random_style: bool) -> JobReport:
        made = {self.out.resolve() / name for name in self.earlier}
        contents, styles = gather(content, made), gather(style, made)
        tasks = self._plan(contents, styles, random_style)
        check_outputs([self.out / task.output for task in tasks], [*contents.values(), *styles.values()])
        due = [task for task in tasks if self._is_due(task)]
        self.report.skipped = len(tasks) - len(due)
        with progress("Stylizing", len(tasks), self.report.skipped) as advance:
            for paths, group in groupby(due, key=lambda task: task.styles):
                prepared = self._read_styles(paths)
                for task in group:
                    if prepared and str(task.content) not in self.report.failed:
                        self._make(task, prepared)
                    advance()
        return self.report

    def _plan(self, contents: Named, styles: Named, random_style: bool) -> list[Task]:
        if random_style:
            readable = cache(lambda path: self._read_styles((path,)) is not None)
            return random_pairs(contents, styles, self.stylizer.settings.seed, readable)
        together = self.stylizer.settings.style_weights or len(styles) == 1
        return (blended if together else all_pairs)(contents, styles)

    def _is_due(self, task: Task) -> bool:
        """Whether the output is missing or stale. A file that this job did not make is replaced only on request."""
        path, earlier = self.out / task.output, self.earlier.get(task.output.as_posix())
        if self.overwrite or not all(file.exists() for file in (path, task.content, *task.styles)):
            return True
        entry = self._entry(task)
        if earlier is None or (changed := entry.difference(_with_defaults(earlier))):
            reason = "is not in the manifest" if earlier is None else f"was made with other {changed!r}"
            raise UserError(f"{path} exists, and {reason}. Choose another --out, or add --overwrite")
        return entry.stamps != earlier.stamps

    def _read_styles(self, paths: tuple[Path, ...]) -> Any:
        try:
            return self.stylizer.styles(paths)
        except UserError as error:
            if self.stylizer.settings.style_weights:  # the weights are wrong, or a style that every output needs
                raise
            self._fail(paths[0], error)
            return None

    def _make(self, task: Task, styles: Any) -> None:
        """An earlier output goes only once its successor is on the disk, and never stands under the new entry."""
        _ = self.stylizer.loaded  # a fault in the weights ends the job, where one in an image does not
        path = self.out / task.output
        try:
            entry = self._entry(task)  # before the inputs are read, so that an edit meanwhile makes the output stale
        except OSError as error:
            self._fail(Path(error.filename), error)
            return
        try:
            image, rp = self.stylizer.stylize(task.content, styles)
            with atomic(path) as partial:
                partial.write_bytes(file_bytes(image, path))
                path.unlink(missing_ok=True)
                append_entry(self.out, replace(entry, rp=rp))
        except UserError as error:
            self._fail(task.content, error)
        else:
            self.report.written += 1

    def _entry(self, task: Task) -> Entry:
        inputs = [task.content, *task.styles]
        content, *styles = (str(path.resolve()) for path in inputs)
        weights = self.stylizer.loaded.weights
        return Entry(task.output.as_posix(), content, styles, self.settings, weights, stamps(inputs))

    def _fail(self, path: Path, error: Exception) -> None:
        reason = describe(error).removeprefix(f"{path}: ")
        self.report.failed[str(path)] = reason
        notice(f"skipped {path}: {reason}")
