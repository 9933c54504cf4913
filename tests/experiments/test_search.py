import json

import numpy as np
import pytest
from scipy.stats import kstest

import sagnet_rp
from sagnet_rp.runs.config import run_settings

WEIGHT = "algorithm.args.weight"


@pytest.fixture
def jobs(tiny, tmp_path):
    def listed(recipe="custom", **options):
        options = {"targets": "art", "seeds": 0} | options
        return sagnet_rp.sweep(recipe, tiny, out=tmp_path, dry_run=True, **options).jobs

    return listed


def test_draws_are_seeded_and_start_with_the_defaults(jobs):
    options = {"methods": ["erm", "vrex"], "ranges": {"optimizer.lr": "log:1e-5:1e-1"}}
    short, long = jobs(search=4, **options), jobs(search=200, **options)
    assert [job.settings for job in short] == [job.settings for job in long if job.point.draw < 4]
    erm, vrex = ([job.settings for job in long if job.settings.method == name] for name in options["methods"])
    assert erm[0].optimizer.lr == 5e-4 and vrex[0].algorithm == run_settings(["vrex"]).algorithm
    rates, weights = np.log10([[run.optimizer.lr, run.algorithm.args["weight"]] for run in vrex[1:]]).T
    assert kstest(rates, "uniform", (-5, 4)).pvalue > 0.01 and kstest(weights, "uniform", (-1, 6)).pvalue > 0.01
    assert abs(np.corrcoef(rates, weights)[0, 1]) < 0.2 and erm[1].optimizer.lr == vrex[1].optimizer.lr
    assert jobs(search=2, seeds=1, **options)[1].settings.optimizer.lr != erm[1].optimizer.lr


def test_a_grid_or_a_range_can_belong_to_one_method(jobs):
    listed = jobs(
        methods=["erm", "vrex", "coral"],
        search=2,
        grid={f"vrex:{WEIGHT}": [1, 2]},
        ranges={"erm:model.dropout": "uniform:0:0.1", f"coral:{WEIGHT}": "none", "vrex:algorithm.args.warmup": "none"},
    )
    folders = ["erm/draw0", "erm/draw1", f"vrex/{WEIGHT}=1", f"vrex/{WEIGHT}=2", "coral"]
    assert [job.name for job in listed] == [f"{folder}/art/seed0" for folder in folders]


def test_domainbeds_protocol_is_one_config(jobs):
    listed = jobs("pacs/domainbed", methods=["erm", "sagnet"], seeds=[0, 1, 2], targets=())
    assert len(listed) == 2 * 20 * 3 * 3 and all(job.settings.data.split_seed == job.settings.seed for job in listed)
    drawn = [job.settings for job in listed if job.point.draw]
    assert {run.model.dropout for run in drawn} == {0, 0.1, 0.5} and all(
        8 <= run.data.per_domain <= 45 for run in drawn
    )
    fixed = jobs("pacs/domainbed", optimizer={"lr": 1e-4})
    assert len(fixed) == 20 and {job.settings.optimizer.lr for job in fixed} == {1e-4}


def test_the_first_seeds_winner_is_reused_and_alone_keeps_its_model(sweep, tmp_path, in_process):
    flags = ["--targets", "art", "--seeds", 0, 1, "--search", 3, "--range", "optimizer.lr=log:0.01:1", "--search-once"]
    assert [job["state"] for job in sweep(*flags, "--dry-run", "--json").json["jobs"]] == ["new"] * 3 + ["waiting"]
    (table,) = sweep(*flags, "--keep", "winners", "--json").json["tables"]
    results = [json.loads((tmp_path / "s" / name / "result.json").read_text()) for name in in_process]
    best = int(np.argmax([result["val_accuracy"] for result in results[:3]]))
    assert in_process[3] == f"erm/draw{best},chosen-on-seed0/art/seed1"
    assert results[3]["settings"]["optimizer.lr"] == results[best]["settings"]["optimizer.lr"]
    (row,) = table["rows"]
    assert [*row["cells"]["art"]["by_seed"].values()] == [results[n]["target_accuracy"]["art"] for n in (best, 3)]
    assert [(one["score"], one["winner"]) for one in row["candidates"]] == [
        (result["val_accuracy"], n == best) for n, result in enumerate(results[:3])
    ]
    kept = {tmp_path / "s" / in_process[n] / "checkpoints/selected.ckpt" for n in (best, 3)}
    assert {*tmp_path.rglob("*.ckpt")} == kept

    again = sweep(*flags, "--keep", "none", "--json").json
    assert again["ran"] == 0 and again["tables"] == [table] and not [*tmp_path.rglob("*.ckpt")]


def test_keeping_spares_a_folder_that_holds_another_run(sweep, tmp_path, in_process):
    flags = ["--targets", "art", "--seeds", 0]
    sweep(*flags)
    assert sweep(*flags, "--optimizer.lr=0.1", "--keep=none").status == 1 and len([*tmp_path.rglob("*.ckpt")]) == 2
    sweep(*flags, "--keep=selected")
    assert [path.name for path in tmp_path.rglob("*.ckpt")] == ["selected.ckpt"]
