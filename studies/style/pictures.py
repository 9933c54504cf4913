"""Draw the images of the two style pages.

python -m studies.style.pictures runs/style     # the folder of studies.style.optimised, whose images it reuses
"""

from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.rp_inputs import vgg_file
from sagnet_rp import Stylizer
from sagnet_rp.files.figures import save_figure
from sagnet_rp.files.images import read_image
from sagnet_rp.stylization.grid import image_sheet
from sagnet_rp.stylization.images import save_image
from sagnet_rp.stylization.weights import load_encoder
from studies.style.optimised import PAIRS, made, styles, work_folder
from studies.style.photographs import photographs

IMAGES = Path("docs/images")
HEIGHT, SMALL, GAP = 427, 170, 8
SHOWN = {
    "AdaIN": "no RP",
    "AdaIN, released": "--rp adain",
    "AdaIN, fast": "--rp fast",
    "AdaIN, strength 0.5": "no RP, --strength 0.5",
}


def draw_showcase(folder: Path) -> None:
    """Three images side by side, each above its content and its style."""
    stylizer, contents, by_name = Stylizer(encoder=vgg_file(), steps=15, size=HEIGHT), photographs(), styles()
    sheet, left = Image.new("RGB", (4000, HEIGHT + GAP + SMALL), "white"), 0
    for name in ("china", "astronaut", "coffee"):
        pair = [contents[name], by_name[PAIRS[name][0]]]
        if not (path := folder / f"{name}.png").exists():
            save_image(stylizer(*pair), path)
        sheet.paste(stylized := read_image(path), (left, 0))
        content, style = (ImageOps.contain(image, (2 * SMALL, SMALL), Image.Resampling.LANCZOS) for image in pair)
        sheet.paste(content, (left, HEIGHT + GAP))
        sheet.paste(style, (left + content.width + GAP, HEIGHT + GAP))
        left += stylized.width + GAP
    sheet.crop((0, 0, left - GAP, sheet.height)).save(IMAGES / "style-transfer.jpg", quality=88)


def draw_presets(folder: Path) -> None:
    encoder, contents, by_name, rows = load_encoder(vgg_file()), photographs(), styles(), []
    for content in ("china", "coffee"):
        for style in PAIRS[content]:
            pair = [contents[content], by_name[style]]
            files = {caption: made(folder, encoder, (content, style), pair, name) for name, caption in SHOWN.items()}
            cells = [(caption, read_image(file)) for caption, file in files.items()]
            rows.append([("content", pair[0]), ("style", pair[1]), *cells])
    save_figure(image_sheet(rows), IMAGES / "style-presets.jpg", dpi=130)


def main() -> None:
    folder = work_folder(__doc__)
    draw_showcase(folder)
    draw_presets(folder)


if __name__ == "__main__":
    main()
