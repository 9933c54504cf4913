from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("study", "page"), [("pacs", "results.md"), ("tuning/results", "tuning.md")])
def test_the_docs_show_the_stored_results(cli, study, page):
    table = cli("report", ROOT / "studies" / study, "--format", "markdown").out.splitlines()
    _, *rows = [line for line in table if line.startswith("| ")]
    text = (ROOT / "docs" / page).read_text()
    assert rows and [row for row in rows if row.removesuffix(" |") not in text] == []
