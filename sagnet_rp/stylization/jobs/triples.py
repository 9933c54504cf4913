"""Finding the content and the style of each stylized picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sagnet_rp.errors import UserError
from sagnet_rp.stylization.jobs.job_plan import gather
from sagnet_rp.stylization.jobs.manifest import NAME, read_manifest

SEPARATOR = "_stylized_"


@dataclass(frozen=True)
class Triple:
    stylized: Path
    content: Path
    style: Path


def find_triples(stylized: Path, content: Path | None, style: Path | None) -> list[Triple]:
    """From the manifest of a `stylize` job, unless the contents and the styles are given."""
    if content is None and style is None:
        return _from_manifest(stylized)
    if content is None or style is None:
        raise UserError("give both --content and --style, or neither for a folder that `stylize` made")
    outputs, contents, styles = (list(gather([path]).values()) for path in (stylized, content, style))
    if named := _from_names(outputs, contents, styles):
        return named
    for folder, paths in ((content, contents), (style, styles)):
        if len(paths) not in (1, len(outputs)):
            raise UserError(
                f"{stylized} has {len(outputs)} pictures and {folder} has {len(paths)}. "
                f"Pairing needs equal counts, a single picture, or names like CONTENT{SEPARATOR}STYLE"
            )
    return [Triple(path, contents[i % len(contents)], styles[i % len(styles)]) for i, path in enumerate(outputs)]


def _from_manifest(folder: Path) -> list[Triple]:
    folder.stat()
    entries = [entry for entry in read_manifest(folder).values() if (folder / entry.output).exists()]
    if not entries:
        raise UserError(f"{folder} has no {NAME} with pictures in it: say what made them with --content and --style")
    if blend := next((entry for entry in entries if len(entry.styles) > 1), None):
        raise UserError(f"{folder / blend.output} blends styles: pick the one to score with --content and --style")
    return [Triple(folder / entry.output, Path(entry.content), Path(entry.styles[0])) for entry in entries]


def _from_names(outputs: Sequence[Path], contents: Sequence[Path], styles: Sequence[Path]) -> list[Triple]:
    """The triples, if every output's name says without doubt what made it."""
    by_content, by_style = ({path.stem: path for path in paths} for paths in (contents, styles))
    names = [path.stem.partition(SEPARATOR)[::2] for path in outputs]
    unique = len(by_content) == len(contents) and len(by_style) == len(styles)
    if not unique or not all(content in by_content and style in by_style for content, style in names):
        return []
    return [Triple(path, by_content[c], by_style[s]) for path, (c, s) in zip(outputs, names, strict=True)]
