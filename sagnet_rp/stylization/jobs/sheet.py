"""Captioned pictures in rows and columns."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from PIL import Image

from sagnet_rp.files.figures import new_figure, plain

Cell = tuple[str, Image.Image]
INCHES = 1.8


def picture_sheet(rows: Sequence[Sequence[Cell]]) -> Figure:
    """Each picture stands under its caption in a cell `INCHES` wide, which is shaped for the last column."""
    columns = max(map(len, rows))
    height = INCHES * min(1, max(row[-1][1].height / row[-1][1].width for row in rows))
    figure = new_figure(columns * (INCHES + 0.05), len(rows) * (max(height, INCHES / 2) + 0.25))
    for down, row in enumerate(rows):
        for across, (caption, image) in enumerate(row):
            axes = figure.add_subplot(len(rows), columns, down * columns + across + 1, xticks=[], yticks=[])
            axes.imshow(image)
            axes.set_title(plain(caption), fontsize=9, pad=3)
            axes.spines[:].set_color("0.8")
    return figure
