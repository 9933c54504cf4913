import json

import pytest
import torch

import sagnet_rp
from sagnet_rp import load_model
from sagnet_rp.errors import UserError

NOTEBOOK = """
class Mine(sagnet_rp.Algorithm):
    def forward(self, batch, network):
        return {"worst": batch.risks(network(batch.images).logits).max()}

class Broken(sagnet_rp.Algorithm):
    def forward(self, batch, network):
        return {"loss": 1 / 0}

class Half(sagnet_rp.Layer):
    def forward(self, features, *context):
        return features / 2
"""


def test_a_dry_run_lists_the_jobs_seed_by_seed_and_writes_nothing(sweep, tmp_path):
    jobs = sweep("--dry-run", "--json", "--grid", "optimizer.lr=1e-3,0.1", configs=["pacs/erm", "pacs/sagnet"]).json
    names = [job["job"] for job in jobs["jobs"]]
    assert len(set(names)) == 2 * 2 * 3 * 3 and [name[-1] for name in names] == sorted(name[-1] for name in names)
    assert names[0] == "erm/optimizer.lr=1e-3/art/seed0" and jobs["jobs"][0]["sources"] == ["photo", "sketch"]
    assert "9 jobs, 9 to run" in sweep("--dry-run").out and not (tmp_path / "s").exists()


def test_single_source_mode_has_twelve_pairs_on_four_domains(sweep, make_pictures, tmp_path, in_process):
    root = make_pictures(tmp_path / "data", "abcd", count=3)
    table = sweep("--single-source", "--seeds", 0, "--data.root", root, "--json").json["tables"][0]
    assert len(in_process) == 4 and len(table["columns"]) == 12 and "a → d" in table["columns"]
    assert all(table["rows"][0]["cells"].values())


def test_single_sources_share_one_table_when_only_some_targets_are_asked_for(sweep, in_process):
    (table,) = sweep("--single-source", "--seeds", 0, "--targets", "sketch", "--json").json["tables"]
    assert table["columns"] == ["art → sketch", "photo → sketch"]


def test_a_sweep_takes_over_a_run_that_does_not_name_its_tables_domains(sweep, tmp_path, in_process):
    flags = ["--single-source", "--seeds", 0, "--targets", "sketch", "--json"]
    sweep(*flags)
    record = tmp_path / "s/erm/from-art/seed0/run.json"
    stored = json.loads(record.read_text())
    stored["settings"]["sweep"].pop("domains")
    record.write_text(json.dumps(stored))
    outcome = sweep(*flags)
    assert outcome.status == 0 and outcome.json["ran"] == 0


def test_finished_runs_are_skipped_and_broken_ones_resumed(sweep, tmp_path, in_process):
    first = sweep("--seeds", 0, "--json").json
    (tmp_path / "s/erm/photo/seed0/result.json").unlink()
    assert "unfinished" in sweep("--seeds", 0, "--dry-run").out
    second = sweep("--seeds", 0, "--json").json
    assert in_process == ["erm/art/seed0", "erm/photo/seed0", "erm/sketch/seed0", "erm/photo/seed0"]
    assert first["tables"] == second["tables"] and second["ran"] == 1

    changed = sweep("--seeds", 0, "--optimizer.lr=0.1")
    assert changed.status == 1 and "optimizer.lr was 0.004 and is 0.1" in changed.err and len(in_process) == 4


def test_leaving_a_source_out_never_trains_or_scores_on_the_target(sweep, tmp_path, in_process):
    flags = ["--seeds", 0, "--targets", "sketch", "--grid", "optimizer.lr=0.01,0.1", "--leave-source-out", "--json"]
    table = sweep(*flags).json["tables"][0]
    inner = [json.loads(path.read_text()) for path in (tmp_path / "s").glob("**/without-*/*/result.json")]
    assert len(inner) == 4 and all(sorted(run["sources"] + run["targets"]) == ["art", "photo"] for run in inner)
    assert table["selection"] == "leave_source_out" and len(table["rows"][0]["chosen"]) == 1


def test_parallel_jobs_share_a_cache_and_go_on_past_a_failure(sweep, cli, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("SAGNET_RP_HOME", str(tmp_path / "empty"))
    flags = ["--seeds", 0, "--targets", "sketch", "--grid", "optimizer.lr=1e30,0.004", "--jobs-per-device", 2]
    outcome = sweep(*flags, "--json")
    assert outcome.status == 1 and "FAILED erm/optimizer.lr=1e30/sketch/seed0" in outcome.err
    assert "no longer finite" in outcome.err and json.loads(outcome.out)["tables"][0]["rows"][0]["cells"]["sketch"]
    assert len([*(tmp_path / "empty").rglob("pixels.uint8")]) == 2

    cli("train", "-c", "pacs/erm", tiny, "--out", tmp_path / "alone")
    runs = tmp_path / "alone", tmp_path / "s/erm/optimizer.lr=0.004/sketch/seed0"
    torch.testing.assert_close(*(load_model(run).state_dict() for run in runs), rtol=0, atol=2e-3)


def planned(tiny, tmp_path, *configs, **options):
    result = sagnet_rp.sweep(*configs, tiny, out=tmp_path, seeds=0, targets="art", dry_run=True, **options)
    return {job.settings.method: job.settings for job in result.jobs}


@pytest.mark.parametrize("recipe", ["custom", "pacs/erm"])
def test_methods_lie_on_any_recipe(tiny, tmp_path, recipe):
    (mine := tmp_path / "mine.yaml").write_text("optimizer: {lr: 0.5}")
    runs = planned(tiny, tmp_path, recipe, "cpu", methods=["erm", "sagnet", "vrex", "sagnet+coral", mine, "pacs/no_sr"])
    assert [*runs] == ["erm", "sagnet", "vrex", "sagnet+coral", "mine", "no_sr"]
    assert [run.model.sr.enabled for run in runs.values()] == [False, True, False, True, False, False]
    assert [run.model.adversary.weight for run in runs.values()] == [0, 0.1, 0, 0.1, 0, 0.1]
    assert [run.algorithm.class_name for run in runs.values()] == ["erm", "erm", "vrex", "coral", "erm", "erm"]
    assert runs["mine"].optimizer.lr == 0.5 and {run.trainer.max_steps for run in runs.values()} == {4}


def test_it_says_what_will_run(sweep):
    text = sweep("--dry-run", configs=["custom", "erm"]).out
    assert "erm = custom + erm + " in text and "1 method" in text and "--methods" in text
    text = sweep("--dry-run", "--methods", "erm", "sagnet", "vrex", "--search", 2).out
    assert ".yaml + sagnet: sagnet" in text and "2 draws of algorithm.args" in text
    assert "erm; nothing to search" in text
    assert "warning: " in sweep("--dry-run", "--optimizer.lr=1e-3", configs=["pacs/erm", "cpu", "domainbed"]).err


def test_from_python_with_classes_that_no_file_holds(tiny, tmp_path):
    cell = {"__name__": "__main__", "sagnet_rp": sagnet_rp}
    exec(NOTEBOOK, cell)
    layered = {"method": "halved", "layers.half": {"class": cell["Half"], "strides": "pooled"}}
    options = {"out": tmp_path, "seeds": 0, "targets": "art", "methods": [cell["Mine"], layered, cell["Broken"]]}
    result = sagnet_rp.sweep("custom", tiny, **options, trainer={"max_steps": 2})
    assert [*result.to_dataframe().index] == ["Mine", "halved"] and "<table>" in result._repr_html_()
    assert [*result.failures] == ["Broken/art/seed0"] and "FAILED Broken" in repr(result)
    assert [job.state for job in result.jobs[:2]] == ["finished"] * 2
    with pytest.raises(UserError, match="only this process knows"):
        sagnet_rp.sweep("custom", tiny, **options, submitit="local")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grid", "optimizer.rl=1,2"], "choose from name, lr"),
        (["--grid", "optimizer.lr=0.1,-1"], "optimizer.lr: should be greater than 0"),
        (["--grid", "seed=1,2"], "--grid seed"),
        (["--targets", "skech"], "choose from art, photo, sketch"),
        (["--baseline", "sagnet"], "choose from erm"),
        (["--published"], "its columns"),
        (["--leave-source-out"], "--grid"),
        (["--methods", "vrx"], "Did you mean vrex"),
        (["--grid", "vrex:optimizer.lr=1,2"], "choose from erm"),
        (["--search", "3"], "no method has a range"),
        (["--range", "optimizer.lr=log:1:2"], "--search 20"),
        (["--search", "3", "--range", "optimizer.lr=log:0:1"], "--range optimizer.lr"),
        (["--search", "3", "--range", "model.dropout=uniform:1:2"], "model.dropout"),
        (["--search", 10**12, "--range", "optimizer.lr=log:1:2"], "the limit is 50,000"),
        (["--grid", *(f"layers.a.args.k{n}=1,2,3,4" for n in range(30))], "the limit is 50,000"),
        (["--search-once"], "needs a --search"),
    ],
)
def test_a_mistake_is_refused_before_any_job(sweep, in_process, flags, message):
    failed = sweep(*flags)
    assert failed.status == 2 and message in failed.err and not in_process
