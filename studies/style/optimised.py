"""Stylize by optimising the pixels, write studies/style/optimised.csv, and print its tables.

python -m studies.style.optimised runs/style     # keeps the images there, and resumes
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from PIL import Image

from benchmarks.rp_inputs import vgg_file
from sagnet_rp import RandomProjection
from sagnet_rp.cli.main import keep_freed_memory
from sagnet_rp.files.writing import write_csv
from sagnet_rp.stylization.images import as_image, load_image, save_image
from sagnet_rp.stylization.metrics import Summary, distances
from sagnet_rp.stylization.optimising import OptimisingMethod
from sagnet_rp.stylization.vgg import Encoder
from sagnet_rp.stylization.weights import load_encoder
from studies.style import inputs
from studies.style.judges import Judges
from studies.style.photographs import photographs
from studies.style.variants import VARIANTS

SIZE, STEPS = 160, 10
COMPARED = ("AdaIN", "AdaIN, released", "AdaIN, fast", "AdaIN, strength 0.5")
SCORES = ("dino", "edges", "structure", "texture", "colour", "style")
PAIRS = {
    "china": ("starry_night_over_the_rhone", "outlines"),
    "coffee": ("the_scream", "dots on white"),
    "astronaut": ("wave", "first sketch"),
    "flower": ("the_shipwreck_of_the_minotaur", "dots on black"),
    "chelsea": ("monalisa", "second sketch"),
    "rocket": ("wave", "outlines"),
}
"""Each photograph's dense style and sparse style."""


def styles() -> inputs.Images:
    (_, first), (_, second), *drawn = inputs.sparse_styles().items()
    return inputs.dense_styles() | {"first sketch": first, "second sketch": second} | dict(drawn)


def tensor(image: Image.Image | Path) -> torch.Tensor:
    return load_image(image, SIZE, limit=1e6)


@torch.no_grad()
def made(folder: Path, encoder: Encoder, names: tuple[str, str], pair: list[Image.Image], variant: str) -> Path:
    """The file of a content in a style, which is made unless `folder` has it."""
    if not (path := folder.joinpath(*names, f"{variant}.png")).exists():
        matcher, preset, strength = VARIANTS[variant]
        method, (content, style) = OptimisingMethod(encoder, None, matcher, STEPS, seed=0), map(tensor, pair)
        rp = RandomProjection.preset(preset).eval() if preset else None
        save_image(as_image(method.render(method.content(content), [(method.style(style), 1)], rp, strength)), path)
    return path


@torch.no_grad()
def scored(folder: Path) -> Iterator[dict[str, Any]]:
    encoder, judges, contents, by_name = load_encoder(vgg_file()), Judges(), photographs(), styles()
    for content, names in PAIRS.items():
        for kind, style in zip(("dense", "sparse"), names, strict=True):
            pair = [contents[content], by_name[style]]
            sources = [tensor(image) for image in pair]
            summaries = [Summary.of(encoder(source)) for source in sources]
            for variant in COMPARED:
                painted = tensor(made(folder, encoder, (content, style), pair, variant))
                found = judges(painted, *sources) | distances(Summary.of(encoder(painted)), *summaries)
                row = {"content_image": content, "style_image": style, "kind": kind, "variant": variant}
                yield row | {score: round(found[score], 4) for score in SCORES}


def print_table(rows: list[dict[str, Any]]) -> None:
    """In brackets: the pairs that beat the same method without RP."""
    print(f"| | {' | '.join(SCORES)} |\n|---|{'---:|' * len(SCORES)}")
    for variant in COMPARED:
        plain = "EFDM" if variant.startswith("EFDM") else "AdaIN"
        ours, theirs = ([row for row in rows if row["variant"] == name] for name in (variant, plain))
        cells = []
        for score in SCORES:
            wins = sum(a[score] < b[score] for a, b in zip(ours, theirs, strict=True))
            cells.append(f"{fmean(row[score] for row in ours):.3f}" + ("" if variant == plain else f" ({wins})"))
        print(f"| {variant} | {' | '.join(cells)} |")


def work_folder(description: str) -> Path:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    keep_freed_memory()
    return parser.parse_args().folder


def main() -> None:
    rows = list(scored(work_folder(__doc__)))
    write_csv(Path(__file__).with_suffix(".csv"), list(rows[0]), [list(row.values()) for row in rows])
    for kind in ("dense", "sparse"):
        print(f"\n{kind}")
        print_table([row for row in rows if row["kind"] == kind])


if __name__ == "__main__":
    main()
