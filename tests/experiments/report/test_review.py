"""What a reviewer asks of a table."""

import csv
import json
from itertools import product

import numpy as np
import pytest
from scipy.stats import ttest_rel

import sagnet_rp
from sagnet_rp.runs.config import run_settings
from sagnet_rp.runs.result import FurtherScores
from sagnet_rp.settings.loading import SHIPPED

DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]


@pytest.fixture
def values(write):
    """The accuracies of two methods on four domains with three seeds."""
    found = np.random.default_rng(0).uniform(0.5, 0.9, (2, 4, 3))
    for (m, method), (d, domain), seed in product(enumerate(["erm", "mine"]), enumerate(DOMAINS), range(3)):
        write(method, domain, seed, found[m, d, seed])
    return found


def test_two_seeds_that_agree_give_no_test_and_no_interval(write, report):
    for seed in range(2):
        write("erm", "sketch", seed, 0.5 + seed / 10)
        write("mine", "sketch", seed, 0.516 + seed / 9.99)
    gap = report("--baseline=erm", "--json").json["tables"][0]["rows"][1]["difference"]
    assert (gap["interval"], gap["p_value"], gap["significant"]) == (None, None, False)


def test_the_intervals_over_seeds_and_over_domains_are_scipys(values, report):
    row = report("--baseline=erm", "--json").json["tables"][0]["rows"][1]
    for key, axis in (("difference", 0), ("difference_over_domains", 1)):
        low, high = ttest_rel(values[1].mean(axis), values[0].mean(axis)).confidence_interval()
        assert (row[key]["mean"], row[key]["interval"]) == pytest.approx(((low + high) / 2, (high - low) / 2))
    scores, differences = report("--baseline=erm", "--format=markdown").out.split("Differences from")
    assert "Over domains" in scores and "±" not in differences


def test_a_difference_that_is_not_that_of_the_means_says_why(values, write, report):
    assert "both rows" not in report("--baseline=erm").out
    for domain in DOMAINS:
        write("erm", domain, 3, 0.1)
    assert "only the seeds that both rows have" in report("--baseline=erm").out


def test_latex_explains_its_marks_under_a_caption_of_the_users_own(values, write, report):
    write("other", "photo", 0, 0.1, warnings=["near chance"])
    text = report("--format=latex", "--caption=Mine", "--seen-in-tuning=photo").out
    printed = "".join(line for line in text.splitlines() if not line.startswith("%"))
    assert all(words in printed for words in ("standard deviation", r"\dag{} Seen", r"\ddag{} A run", "Bold is"))


@pytest.mark.parametrize("probe", [None, {"penalty": None, "scores": {}}], ids=["zero-shot", "discriminant"])
def test_a_table_claims_no_choice_of_a_checkpoint_where_there_was_none(write, report, probe):
    write("erm", "photo", 0, 0.5, selection="none", selected_step=0, probe=probe)
    assert "chosen by" not in report().out


def test_a_table_too_wide_for_a_page_continues_with_every_column_once(write, report):
    sites = [f"hospital-number-{number:02}" for number in range(20)]
    for number, site in enumerate(sites):
        write("erm", site, 0, number / 100, sources=[other for other in sites if other != site])
    lines = report("--format=latex", "--label=tab").out.splitlines()
    rows = [line.removesuffix(r" \\").split(" & ") for line in lines if " & " in line]
    headers, figures = rows[::2], rows[1::2]
    assert len(headers) == 3 and all(row[0] == "erm" for row in figures)
    assert [name for header in headers for name in header[1:]] == [*sites, "Mean", "n"]
    assert [text for row in figures for text in row[1:]][:20] == [f"{number}.0" for number in range(20)]
    assert [line for line in lines if line.startswith(r"\label")] == [
        rf"\label{{tab{end}}}" for end in ("", "-2", "-3")
    ]


@pytest.mark.parametrize("rule", ["oracle", "leave_source_out"])
def test_a_rule_with_nothing_to_choose_is_refused(values, report, rule):
    outcome = report("--selection", rule)
    assert outcome.status == 2 and "nothing to choose" in outcome.err


def test_the_runs_own_metric_chooses_whichever_score_is_shown(write, report):
    for rate, (plain, balanced) in {0.1: (0.9, 0.4), 0.2: (0.6, 0.5)}.items():
        settings = {"optimizer.lr": rate, "sweep.grid": ["optimizer.lr"], "selection.metric": "balanced_accuracy"}
        scores = {"sketch": {"accuracy": plain, "balanced_accuracy": balanced}}
        write("erm", "sketch", 0, plain, settings=settings, target_scores=scores, selection_metric="balanced_accuracy")
    assert report("--selection=oracle", "--json").json["tables"][0]["rows"][0]["mean"]["mean"] == 0.6


def test_the_worst_domain_is_taken_seed_by_seed(values, report):
    (table,) = report("--metric=worst_domain", "--json").json["tables"]
    assert [row["mean"]["mean"] for row in table["rows"]] == pytest.approx(values.min(1).mean(1))
    assert "no run here has" in report("--metric=auc").err


def test_the_lowest_calibration_error_is_the_best(write, report):
    for method, error in {"erm": 0.2, "mine": 0.1}.items():
        write(method, "sketch", 0, 0.5, target_scores={"sketch": {"accuracy": 0.5, "calibration_error": error}})
    (table,) = report("--metric=calibration_error", "--json").json["tables"]
    assert [row["cells"]["sketch"]["best"] for row in table["rows"]] == [False, True]


def test_a_domain_called_mean_keeps_a_line_of_its_own(write, report, tmp_path):
    write("erm", "mean", 0, 0.2, sources=["other"])
    write("erm", "other", 0, 0.6, sources=["mean"])
    lines = {row["column"]: float(row["mean"]) for row in csv.DictReader(report("--format=csv").out.splitlines())}
    assert lines == pytest.approx({"mean": 0.2, "other": 0.6, "mean of all": 0.4})
    assert sagnet_rp.report(tmp_path / "runs").to_dataframe().columns.is_unique


def test_another_set_can_be_a_column_outside_the_mean(write, report):
    for number, domain in enumerate(DOMAINS):
        scores = {"target_images": {"all": 9}, "target_scores": {"all": {"accuracy": number / 10}}}
        FurtherScores(data="x", data_name="renditions", finished="", **scores).keep(write("erm", domain, 0, 0.8))
    (table,) = report("--columns=renditions", "--json").json["tables"]
    assert (table["rows"][0]["cells"]["renditions"]["mean"], table["rows"][0]["mean"]["mean"]) == pytest.approx(
        (0.15, 0.8)
    )


def test_one_report_gives_domainbeds_main_table(write, report, tiny_run):
    inputs = json.loads((tiny_run / "result.json").read_text())["inputs"]
    files = sorted((SHIPPED / "published/domainbed").iterdir())
    for file in files:
        domains = [name.replace(" ", "_") for name in file.read_text().partition("\n")[0].split(",")[1:-2]]
        for domain in domains:
            others = [name for name in domains if name != domain]
            write("erm", domain, 0, 0.5, sources=others, dataset=file.stem, inputs=inputs | {"data": file.stem})
        settings = run_settings([f"{file.stem}/domainbed"])
        assert (settings.data.name, settings.data.split, settings.sweep.draws) == (file.stem, "domainbed", 20)
    *each, across = report("--published=domainbed", "--json").json["tables"]
    assert len(each) == 5 and {len(table["rows"]) for table in (*each, across)} == {15}
    assert across["rows"][1]["method"] == "ERM" and across["rows"][1]["mean"]["mean"] == pytest.approx(0.633, abs=5e-4)
