"""Rows that are made after training."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import torch

import sagnet_rp
from sagnet_rp import Stage, derive, load_model, report, train
from sagnet_rp.errors import UserError
from sagnet_rp.runs.run import RunFolder

PAGE = Path(__file__).parents[2] / "docs/algorithms.md"


class Look(Stage):
    parts = ("val", "unlabelled")

    def __call__(self, model, split):
        return model, {
            "labels": sorted({one.label for one in split.unlabelled}),
            "others": len(split.train | split.target),
        }


@pytest.fixture
def runs(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(tiny_run, Path("runs/first")).parent


def test_a_stage_gets_only_its_parts_and_joins_its_parents_table(runs):
    run = derive("runs/first", Look, out="runs/look")
    assert run.derived["record"] == {"labels": [""], "others": 0} and run.target_roles == {"sketch": "after adapting"}
    assert sum(seen.use == "unlabelled" for seen in RunFolder(run.folder).provenance().images.values()) == 21
    (table,) = report(runs, baseline="sagnet").tables
    assert [row.label for row in table.rows] == ["sagnet", "sagnet+look (saw the target: look)"]
    assert table.rows[1].difference.mean == 0


def test_the_manuals_stage_runs(runs):
    exec(next(code for code in re.findall("```python\n(.*?)```", PAGE.read_text(), re.S) if "Stage" in code), {})
    (table,) = report(runs).tables
    assert len(table.rows) == 2 and not any(row.adaptation for row in table.rows)


def test_diwa_is_the_mean_of_the_weights_and_has_met_what_any_parent_has(tiny, tmp_path):
    parents = [train("erm", tiny, optimizer={"lr": rate}, out=tmp_path / str(rate)) for rate in (0.01, 0.03)]
    run = derive(parents, "diwa", out=tmp_path / "mean")
    first, second, mean = (dict(load_model(one).named_parameters()) for one in (*parents, run))
    torch.testing.assert_close(mean, {name: (first[name] + second[name]) / 2 for name in first})
    assert (run.method, run.target_roles, run.adaptation) == ("erm+diwa", {"sketch": "held out"}, None)
    other = train("erm", tiny, data={"target": "art"}, out=tmp_path / "other")
    with pytest.raises(UserError, match="different sources"):
        derive([parents[0], other], "diwa", out=tmp_path / "leak")


def test_a_sweep_derives_its_rows_before_it_deletes_their_parents(sweep, in_process, tmp_path):
    flags = ["--methods", "erm+adapt", "erm+tent", "erm+diwa", "--seeds=0", "--targets=art", "--json"]
    (table,) = sweep(*flags, "--grid=optimizer.lr=0.01,0.03", "--keep=none", "--baseline=erm").json["tables"]
    assert [row["method"] for row in table["rows"]] == ["erm", "erm+adapt", "erm+diwa", "erm+tent"]
    assert [bool(row["adaptation"]) for row in table["rows"]] == [False, True, False, True] and not table["warnings"]
    assert not [*tmp_path.rglob("*.ckpt")] and sweep(*flags, "--grid=optimizer.lr=0.01,0.03").json["ran"] == 0
    assert "averages the candidates" in sweep(*flags).err


def test_a_longer_search_makes_its_derived_row_again(sweep, in_process, tmp_path):
    flags = ["--methods", "erm+diwa", "--seeds=0", "--targets=art", "--json"]
    assert [sweep(*flags, f"--grid=optimizer.lr={rates}").json["ran"] for rates in ("0.1,0.2", "0.1,0.2,0.3")] == [3, 2]


def test_a_column_of_two_domains_means_that_pair_alone(sweep, in_process, tmp_path):
    flags = ["--single-source", "--seeds=0", "--trainer.max_steps=1", "--json"]
    assert sweep(*flags, "--methods", "erm+tent").json["ran"] == 3 + 6
    assert sweep(*flags, "--methods", "dann", "--adaptation.target_share=1").json["ran"] == 6
    for method in ("erm+tent", "dann"):
        seen = RunFolder(tmp_path / "s" / method / "from-art-to-photo/seed0").provenance().images.values()
        assert {one.site for one in seen} == {"art", "photo"}
    tables = report(tmp_path / "s", baseline="erm").tables
    assert [[row.method for row in table.rows] for table in tables] == [["erm", "erm+tent"], ["erm", "dann"]]
    assert all(len(table.columns) == 6 and all(table.rows[1].differences.values()) for table in tables)


def test_thinning_twice_keeps_a_model(sweep, in_process, tmp_path):
    flags = ["--seeds=0", "--targets=art", "--keep=winners"]
    assert sweep(*flags, "--grid=optimizer.lr=0.01,0.03").status == 0
    (kept,) = tmp_path.rglob("selected.ckpt")
    (loser,) = {*tmp_path.rglob("result.json")} - {kept.parents[1] / "result.json"}
    loser.write_text(re.sub(r'("val_scores": \{\s*"accuracy": )[\d.]+', r"\g<1>2", loser.read_text()))
    assert sweep(*flags, "--grid=optimizer.lr=0.01,0.03").status == 0 and kept.exists()


def test_on_windows_jobs_run_inside_the_sweep(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(
        sagnet_rp.sweep.__globals__["launchers"], "sys", type("Sys", (), vars(sys) | {"platform": "win32"})
    )
    monkeypatch.delattr("sagnet_rp.experiments.launchers._tethered")
    assert sagnet_rp.sweep(tiny, seeds=0, targets="art", out=tmp_path).ran == 1
    with pytest.raises(UserError, match="on Windows"):
        sagnet_rp.sweep(tiny, seeds=0, jobs_per_device=2, out=tmp_path)
