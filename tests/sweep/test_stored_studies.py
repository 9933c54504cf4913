from pathlib import Path

import pytest

from sagnet_rp import report

ROOT = Path(__file__).parents[2]
FINE_TUNED = [
    f"pacs/{name}"
    for name in (
        "erm",
        "sagnet",
        "sagnet_rms",
        "sagnet_rp",
        "sagnet_rp_paper",
        "no_sr",
        "no_adversary",
        "mixstyle",
        "efdmix",
        "dsu",
    )
]


@pytest.mark.parametrize(
    ("studies", "baseline", "page"),
    [
        (FINE_TUNED, "erm", "docs/results.md"),
        (["strong/results"], "strong", "docs/results.md"),
        (["quarter"], "erm", "docs/results.md"),
        (["clip"], "erm", "docs/results.md"),
        (["pacs/best", "pacs/erm_extras"], None, "studies/pacs/README.md"),
        (["tuning/results"], None, "studies/tuning/README.md"),
        ([f"strong/explored/{name}" for name in ("start", "augment", "faster")], None, "studies/strong/README.md"),
        (
            [f"strong/explored/{name}" for name in ("strides", "colours", "noise", "sgd")],
            None,
            "studies/strong/README.md",
        ),
    ],
)
def test_the_docs_show_the_stored_results(studies, baseline, page):
    (table,) = report(*(ROOT / "studies" / study for study in studies), baseline=baseline).tables
    _, _, *rows = table.to_markdown().split("\n\n")[1].splitlines()
    text = (ROOT / page).read_text()
    assert rows and [row for row in rows if row.removesuffix(" |") not in text] == []


def test_the_page_on_adaptation_shows_the_stored_students():
    tables = report(ROOT / "studies/adaptation/results").tables
    figures = [table.to_markdown().split("teacher) ")[1].partition(" 1 |")[0] for table in tables]
    assert len(figures) == 2 and all(row in (ROOT / "docs/adaptation.md").read_text() for row in figures)
