"""`style-grid`."""

import pytest
import scipy.stats
import torch
from PIL import Image

from benchmarks import style_textbook as textbook
from sagnet_rp.settings.style import StylizeSettings, variants
from sagnet_rp.stylization import grid


@pytest.fixture
def draw(cli, make, picture, tmp_path, monkeypatch):
    """The command's outcome, and the cells that it drew."""
    rows, sheet = [], grid.image_sheet
    monkeypatch.setattr(grid, "image_sheet", lambda cells: rows.extend(cells) or sheet(cells))
    files = ["--content", picture("c.png"), "--style", picture("s.png"), "--out", tmp_path / "grid.png"]
    return lambda *flags: (cli("style-grid", *files, "--size", 40, "--json", *flags), rows)


@pytest.mark.parametrize(
    ("comparison", "cells"),
    [
        ("rp", [None, {}]),
        ("presets", [None, "paper", "adain", "fast"]),
        ("matrices", [{"preset": "adain", "matrix": name} for name in ("binary", "ternary", "bipolar", "gaussian")]),
        ("solvers", [{"preset": "adain", "solver": name} for name in ("fista", "omp")]),
    ],
)
def test_each_cell_is_what_stylize_makes(draw, make, tmp_path, comparison, cells):
    outcome, (row,) = draw("--compare", comparison)
    assert Image.open(outcome.json["out"]).width > 40 * len(row)
    expected = [make(rp=rp, size=40)(tmp_path / "c.png", tmp_path / "s.png").tobytes() for rp in cells]
    assert [image.tobytes() for _, image in row[2:]] == expected
    assert len(set(expected)) == len(cells)


def test_rate_against_groups_keeps_the_other_settings():
    rows = variants("rate-groups", StylizeSettings(rp={"matrix": "binary"}))
    assert [[(rp.rate, rp.groups, rp.matrix) for rp in row.values()] for row in rows] == [
        [(rate, groups, "binary") for rate in (1, 0.8, 0.6, 0.4, 0.2)] for groups in (1, 16, 64, 256)
    ]


@pytest.mark.filterwarnings("ignore:Precision loss")
def test_each_input_shows_its_kurtosis(draw, make, nets, tmp_path):
    Image.new("RGB", (40, 40), "red").save(tmp_path / "flat.png")
    outcome, rows = draw("--style", tmp_path / "flat.png")
    features = textbook.levels(nets.vgg, make(size=40).read_content(tmp_path / "c.png").double())[-1]
    expected = torch.tensor(scipy.stats.kurtosis(features[0].flatten(1), axis=1, fisher=False)).nanmedian().item()
    assert outcome.json["kurtosis"][str(tmp_path / "c.png")] == pytest.approx(expected, rel=1e-3)
    assert [caption for caption, _ in rows[1][:2]] == [f"content, kurtosis {expected:.1f}", "style, flat"]


def test_adaattn_refuses_signed_matrices_before_any_work(draw):
    outcome, rows = draw("--method", "adaattn", "--compare", "matrices")
    assert (outcome.status, rows) == (2, [])
    assert "ternary" in outcome.err
