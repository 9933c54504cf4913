"""The tables that a paper needs beyond one dataset's."""

import json
import shutil
import subprocess
from itertools import product

import numpy as np
import pytest

from sagnet_rp.experiments.sweep import _dataset_of
from sagnet_rp.runs.config import run_settings

DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]


def test_one_sweep_on_two_datasets_gives_a_column_for_each(cli, tiny, make_pictures, tmp_path, in_process):
    roots = [make_pictures(tmp_path / name, domains=domains) for name, domains in {"birds": "ab", "pets": "cd"}.items()]
    flags = ["--seeds", 0, "--trainer.max_steps", 1, "--out", tmp_path / "s"]
    assert cli("sweep", "-c", "erm", tiny, "--datasets", *roots, *flags).status == 0
    birds, pets, both = cli("report", tmp_path / "s", "--json").json["tables"]
    assert "on birds" in birds["title"] and both["columns"] == ["birds", "pets"] and len(in_process) == 4
    means = [table["rows"][0]["mean"]["mean"] for table in (birds, pets)]
    assert [cell["mean"] for cell in both["rows"][0]["cells"].values()] == means
    assert both["rows"][0]["mean"]["mean"] == pytest.approx(np.mean(means))
    assert "| Method | birds | pets | Avg | n |" in cli("report", tmp_path / "s", "--format=markdown").out


def test_an_ablation_has_a_row_for_each_value(write, report):
    for rate, accuracy in [(0.1, 0.5), (0.2, 0.7)]:
        write("erm", "photo", 0, accuracy, settings={"optimizer.lr": rate, "sweep.grid": ["optimizer.lr"]})
    (table,) = report("--ablation", "--json").json["tables"]
    assert {row["label"]: row["mean"]["mean"] for row in table["rows"]} == {
        "erm [optimizer.lr=0.1]": 0.5,
        "erm [optimizer.lr=0.2]": 0.7,
    }


def test_a_single_source_table_has_each_sources_mean(write, report):
    for (i, source), (j, target) in product(enumerate(DOMAINS), repeat=2):
        if i != j:
            others = [name for name in DOMAINS if name != source]
            write("erm", target, 0, (10 * i + j) / 100, sources=[source], targets=others)
    assert "| erm | 2.0 | 11.7 | 21.3 | 31.0 | 16.5 | 1 |" in report("--format=markdown").out


def test_domainbeds_oracle_chooses_on_the_fifth_that_is_not_scored(write, report):
    for seed, (rate, aside, last) in product(range(3), [(0.1, 0.9, 0.5), (0.2, 0.8, 0.7)]):
        scores = {"target": {"photo": {"accuracy": last + seed / 10}}, "aside": {"photo": {"accuracy": aside}}}
        settings = {"optimizer.lr": rate, "sweep.grid": ["optimizer.lr"], "data.split": "domainbed"}
        write("erm", "photo", seed, 0.99, settings=settings, split="domainbed", last_step=scores)
    spread = 100 * np.std([0.5, 0.6, 0.7]) / np.sqrt(3)
    assert f"60.0 ± {spread:.1f}" in report("--selection=oracle", "--format=markdown").out
    assert "Mine (Oracle selection.)" in report("--selection=oracle", "--format=latex", "--caption=Mine").out


def uncalibrated(result):
    return {
        name: {k: v for k, v in own.items() if k != "calibration_error"}
        for name, own in result["target_scores"].items()
    }


def test_a_run_on_domainbeds_split_scores_its_last_step_too(cli, tiny, tmp_path):
    flags = ["train", "-c", "erm", tiny, "--data.split=domainbed", "--optimizer.lr=0.5", "--json"]
    chosen = cli(*flags, "--out", tmp_path / "a").json
    last = cli(*flags, "--selection.rule=last_step", "--out", tmp_path / "b").json
    assert chosen["last_step"] == last["last_step"] and last["last_step"]["target"] == uncalibrated(last)
    assert chosen["target_images"] == {"sketch": 17} and chosen["last_step"]["aside"]["sketch"]["accuracy"] * 4 % 1 == 0
    assert json.loads((tmp_path / "a/result.json").read_text())["dataset"].startswith("pictures")


@pytest.mark.parametrize("seed", range(4))
def test_leaving_a_source_out_chooses_the_step_with_the_draw(write, report, seed):
    scores, steps = np.random.default_rng(seed).uniform(size=(2, 4, 3)), [300, 600, 1200]  # draws, domains, steps
    for (draw, rate), (number, domain) in product(enumerate([0.1, 0.2]), enumerate(DOMAINS)):
        settings = {"optimizer.lr": rate, "sweep.grid": ["optimizer.lr"], "data.split": "domainbed"}
        settings["sweep.tuning_for"] = [] if domain == "sketch" else ["sketch"]
        by_step = {step: {domain: {"accuracy": score}} for step, score in zip(steps, scores[draw, number], strict=True)}
        sources = [name for name in DOMAINS[:3] if name != domain]
        write("erm", domain, 0, 0.5, sources=sources, settings=settings, split="domainbed", steps=by_step)
    (table,) = report("--selection=leave_source_out", "--json").json["tables"]
    assert table["rows"][0]["cells"]["sketch"]["mean"] == scores[:, 3].ravel()[scores[:, :3].mean(1).argmax()]
    assert "Checkpoints: chosen by leaving one source out." in report("--selection=leave_source_out").out
    assert report("--json").json["tables"][0]["rows"][0]["cells"]["sketch"]["mean"] == 0.5


def test_a_search_on_domainbeds_split_scores_every_validated_step(cli, tiny, tmp_path):
    flags = ["train", "-c", "erm", tiny, "--data.split=domainbed", "--optimizer.lr=0.5", "--json"]
    flags += ["--optimizer.schedule=constant", "--trainer.val_every=2", "--selection.rule=last_step"]
    (marks := tmp_path / "marks.yaml").write_text("sweep: {grid: [optimizer.lr]}")
    found = cli(*flags[:4], marks, *flags[4:], "--trainer.max_steps=6", "--out", tmp_path / "a").json
    shorter = {str(n): cli(*flags, f"--trainer.max_steps={n}", "--out", tmp_path / str(n)).json for n in (2, 4, 6)}
    assert found["steps"] == {step: uncalibrated(run) for step, run in shorter.items()}
    assert len({str(scores) for scores in found["steps"].values()}) > 1
    assert not shorter["6"]["steps"] and not (tmp_path / "a/checkpoints/steps").exists()


def test_captions_latex_names_and_warnings(write, report, tmp_path):
    write("erm", "photo", 0, 0.5, warnings=["near chance"])
    write("sagnet", "photo", 0, 0.7)
    flags = ["--format=latex", "--names", r"sagnet=SagNet$_\alpha$"]
    plain, own = report(*flags).out, report(*flags, "--latex-names", "--caption", "50% of A&B").out
    assert r"SagNet\$\_" in plain and r"SagNet$_\alpha$ &" in own and r"\caption{50\% of A\&B}" in own
    assert [line[0] for line in plain.splitlines() if "near chance" in line] == ["%"]
    if shutil.which("pdflatex"):
        page = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{plain}{own}\end{{document}}"
        (tmp_path / "page.tex").write_text(page)
        subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], cwd=tmp_path, check=True, capture_output=True)


def test_each_dataset_of_a_sweep_gets_its_own_domainbed_protocol():
    _, configs, _ = _dataset_of("domain_net=somewhere", ["pacs/domainbed"])
    assert run_settings(configs).trainer.val_every == 1000
