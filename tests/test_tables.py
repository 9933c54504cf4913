import runpy
from pathlib import Path

import pytest

TABLES = runpy.run_path(str(Path(__file__).parents[1] / "studies/tables.py"))


@pytest.mark.parametrize("page", TABLES["PAGES"], ids=lambda page: page.name)
def test_the_tables_are_those_of_the_stored_results(page):
    text = page.read_text("utf-8")
    assert text.count("\n|---") == len(TABLES["BLOCK"].findall(text)) + 2 * (page.parent == TABLES["ROOT"]) > 0
    assert TABLES["filled"](page) == text, "run python -m studies.tables"
