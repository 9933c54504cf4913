import runpy
from pathlib import Path

import pytest

TABLES = runpy.run_path(str(Path(__file__).parents[1] / "studies/tables.py"))
PAGES = [page for page in TABLES["PAGES"] if "<!-- table" in page.read_text("utf-8")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_the_tables_are_those_of_the_stored_results(page):
    assert TABLES["filled"](page) == page.read_text("utf-8"), "run python -m studies.tables"


@pytest.mark.parametrize("name", ["results.md", "speed.md"])
def test_no_table_of_results_is_typed_in(name):
    text = (TABLES["ROOT"] / "docs" / name).read_text("utf-8")
    assert text.count("\n|---") == len(TABLES["BLOCK"].findall(text)) > 0
