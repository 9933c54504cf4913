import cProfile
import csv
import io
import pstats
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from PIL import Image
from scipy.stats import ttest_rel

import sagnet_rp
from sagnet_rp.errors import UserError
from sagnet_rp.experiments.report.table import Cell, Difference, correct
from sagnet_rp.files.writing import csv_text
from sagnet_rp.runs.result import FurtherScores

DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]
FORMATS = ("terminal", "markdown", "latex", "csv", "json")


def test_means_spreads_and_the_paired_interval(write, report):
    values = np.random.default_rng(0).uniform(0.6, 0.9, (2, 4, 3))
    for method, domain, seed in product(range(2), range(4), range(3)):
        write(["erm", "sagnet"][method], DOMAINS[domain], seed, values[method, domain, seed])
    row = report("--baseline=erm", "--json").json["tables"][0]["rows"][1]
    photo, (erm, sagnet), gap = row["cells"]["photo"], values.mean(1), row["difference"]
    assert [photo["mean"], photo["std"], photo["n"]] == pytest.approx(
        [values[1, 2].mean(), values[1, 2].std(ddof=1), 3]
    )
    assert [row["mean"]["mean"], row["mean"]["std"]] == pytest.approx([sagnet.mean(), sagnet.std(ddof=1)])
    ends = [gap["mean"] - gap["interval"], gap["mean"] + gap["interval"]]
    assert ends == pytest.approx([*ttest_rel(sagnet, erm).confidence_interval()])
    assert "chosen by source validation" in " ".join(report().out.split())


def test_missing_cells_are_marked_and_make_no_mean(write, report):
    for domain in DOMAINS:
        write("erm", domain, 0, 0.5)
    write("erm", "photo", 1, 0.7)
    write("sagnet", "photo", 0, 0.9)
    lines = report("--format=markdown", "--seen-in-tuning", "photo").out.splitlines()
    assert "| Method | art_painting | cartoon | photo† | sketch | Mean | n |" in lines
    assert "| erm | 50.0 (n=1) | 50.0 (n=1) | 60.0 ± 14.1 | 50.0 (n=1) | 50.0 (n=1) | 2 |" in lines
    assert "| sagnet | missing | missing | **90.0** | missing | missing | 1 |" in lines


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        ({"precision": "bf16", "hardware": "another"}, [1]),
        ({"settings": {"optimizer.lr": 0.5}}, [2]),
        ({"settings": {"data.size": 224}}, [1, 1]),
        ({"settings": {"selection.rule": "last_step"}}, [1, 1]),
        ({"split": "domainbed"}, [1, 1]),
        ({"inputs": {"data": "other files"}}, [1, 1]),
        ({"sources": ["cartoon"]}, [1, 1]),
        ({"adaptation": {"kind": "adapt"}}, [1, 1]),
        ({"settings": {"sweep.draws": 5}}, [1]),
    ],
)
def test_only_equal_protocols_are_pooled(write, report, change, rows):
    write("erm", "photo", 0, 0.5)
    write("erm", "photo", 1, 0.7, **change)
    assert [len(table["rows"]) for table in report("--json").json["tables"]] == rows


@pytest.fixture
def grid(write):
    """Source validation, the held-out sources and the target each prefer another learning rate."""
    for lr, val, inner, accuracy in [(0.1, 0.95, 0.5, 0.61), (0.2, 0.9, 0.8, 0.62), (0.3, 0.9, 0.5, 0.99)]:
        settings = {"optimizer.lr": lr, "sweep.grid": ["optimizer.lr"]}
        write("erm", "sketch", 0, accuracy, val, settings=settings)
        for source in DOMAINS[:3]:
            others = [name for name in DOMAINS[:3] if name != source]
            write("erm", source, 0, inner, sources=others, settings=settings | {"sweep.tuning_for": ["sketch"]})


@pytest.mark.parametrize(
    ("flags", "expected"), [([], 0.61), (["--selection=leave_source_out"], 0.62), (["--selection=oracle"], 0.99)]
)
def test_a_grid_is_chosen_by_the_stated_rule(grid, report, flags, expected):
    (table,) = report(*flags, "--json").json["tables"]
    cells = table["rows"][0]["cells"]
    assert cells.pop("sketch")["mean"] == expected and not cells
    for kind in FORMATS:
        assert ("(oracle)" in report(*flags, "--format", kind).out) == (expected == 0.99)


def test_names_stay_text_in_every_format(write, report, tmp_path):
    name = r"=a|b & 100% $x_1$ \input{y} [red]<i>"
    write(name, "photo", 0, 0.5)
    files = [tmp_path / f"table.{suffix}" for suffix in ("md", "tex", "csv")]
    assert name in report("--out", *files, "--chart", tmp_path / "chart.png").out
    markdown, latex, sheet = (file.read_text() for file in files)
    assert r"| =a\|b \& 100% \$x_1\$ \\input{y} \[red\]\<i\> |" in markdown
    assert r"=a\textbar{}b \& 100\% \$x\_1\$ \textbackslash{}input\{y\} {[}red{]}\textless{}i\textgreater{} &" in latex
    assert {row["method"] for row in csv.DictReader(io.StringIO(sheet))} == {f"'{name}"}
    assert Image.open(tmp_path / "chart.png").width > 600


def test_published_figures_are_labelled(write, report):
    write("erm", "photo", 0, 0.5)
    text = report("--published", "--format=markdown").out
    assert "| SagNet (published) | 83.58 | 77.66 | 95.47 | 76.30 | 83.25 | - |" in text and "not run here: Nam" in text


def test_differences_by_domain_are_corrected_for_their_number(write, report):
    values = 0.7 + np.random.default_rng(1).normal(0, 0.004, (3, 4, 5))
    values[1, 3] += 0.1
    values[2, 0] += 0.01
    for method, domain, seed in product(range(3), range(4), range(5)):
        write(["zero", "large", "small"][method], DOMAINS[domain], seed, values[method, domain, seed])
    (table,) = report("--baseline=zero", "--json").json["tables"]
    assert [row["method"] for row in table["rows"]] == ["zero", "large", "small"] and table["comparisons"] == 10
    gaps = [gap for row in table["rows"][1:] for gap in (*row["differences"].values(), row["difference"])]
    values = np.concatenate([values, values.mean(1, keepdims=True)], 1)
    raw = ttest_rel(values[1:], values[[0, 0]], axis=2).pvalue.ravel()
    holm = [min(1, max((raw >= other).sum() * other for other in raw[raw <= p])) for p in raw]
    assert [gap["mean"] for gap in gaps] == pytest.approx((values[1:] - values[0]).mean(2).ravel())
    assert [gap["p_value"] for gap in gaps] == pytest.approx(raw)
    assert [gap["p_corrected"] for gap in gaps] == pytest.approx(holm)
    assert [gap["significant"] for gap in gaps] == [p < 0.05 for p in holm] != [p < 0.05 for p in raw]
    text = report("--baseline=zero", "--format=markdown").out
    assert f"**{100 * values[1, 3].mean():.1f} ± {100 * values[1, 3].std(ddof=1):.1f}\\***" in text
    assert "Differences from zero" in text and "correction for 10 comparisons" in text


def test_the_domains_shown_are_those_asked_for(write, report):
    for seed in range(3):
        write("erm", "sketch", seed, 0.5 + seed / 10)
        write("mine", "sketch", seed, 0.6 + seed / 5)
    (table,) = report("--baseline=erm", "--json").json["tables"]
    assert table["columns"] == ["sketch"] and table["rows"][1]["difference"]["interval"] and table["comparisons"] == 1
    assert "The mean is over 1 of the 4 domains." in table["notes"]
    text = report("--targets", "photo", "sketch", "--published", "--format=markdown").out
    assert (
        "| erm | missing | 60.0 ± 10.0 | missing | 3 |" in text
        and "| ERM (published) | 95.37 | 68.43 | 81.90 |" in text
    )


def test_every_candidate_is_shown_with_its_winner_and_without_its_target_score(grid, report):
    text = report("--format=markdown").out
    assert (
        "| erm: optimizer.lr=0.1 | 0 | **95.00 winner** |" in text and "| erm: optimizer.lr=0.3 | 0 | 90.00 |" in text
    )
    assert "99." not in text and "winner" in report().out and "winner" not in report("--no-candidates").out


def test_a_reused_choice_must_be_the_one_that_wins(write, report):
    for seed, lr, val, accuracy in [
        (0, 0.1, 0.8, 0.5),
        (0, 0.2, 0.9, 0.6),
        (1, 0.1, 1, 0.9),
        (1, 0.2, 0, 0.7),
        (2, 0.1, 1, 1),
    ]:
        marks = {"sweep.grid": ["optimizer.lr"], "sweep.chosen_on": 0 if seed else None}
        write("erm", "photo", seed, accuracy, val, settings={"optimizer.lr": lr} | marks)
    (table,) = report("--json").json["tables"]
    assert table["rows"][0]["cells"]["photo"]["by_seed"] == {"0": 0.6, "1": 0.7}
    assert "seed 2: it did not run the settings that win on seed 0" in " ".join(table["warnings"])


def test_backbones_stand_side_by_side_on_request(write, report):
    clip = {"model.backbone": "vit_base_patch32_clip_quickgelu_224.openai", "model.weights": "pretrained"}
    for method, gain in ("erm", 0), ("mine", 0.1):
        write(method, "photo", 0, 0.5 + gain)
        write(method, "photo", 0, 0.7 + 2 * gain, settings=clip, weights=clip["model.backbone"])
    assert ["web-trained" in table["title"] for table in report("--json").json["tables"]] == [False, True]
    (table,) = report("--side-by-side", "--baseline=erm", "--json").json["tables"]
    assert [row["label"] for row in table["rows"]] == [
        f"{method} {start}"
        for start in ("[test_resnet from random weights]", f"[{clip['model.backbone']}] (web-trained)")
        for method in ("erm", "mine")
    ]
    assert [row["difference"]["mean"] for row in table["rows"][1::2]] == pytest.approx([0.1, 0.2])


def test_every_format_says_which_runs_saw_the_target_and_which_warned(write, report):
    write("erm", "photo", 0, 0.3, warnings=["it is near chance"])
    write("erm", "photo", 0, 0.7, adaptation={"kind": "adapt", "pictures": 5})
    write("erm", "photo", 1, 0.7, adaptation={"kind": "adapt", "pictures": 6})
    held_out, adapted = report("--side-by-side", "--published", "--json").json["tables"]
    assert [row["cells"]["photo"]["n"] for row in adapted["rows"]] == [2] and held_out["rows"][-1]["published"]
    assert "Held-out" not in adapted["title"]
    for kind in FORMATS:
        text = report("--format", kind).out
        assert "saw the target: adapt" in text and "after seeing the target" in text and "near chance" in text


def test_a_student_is_labelled_by_its_teacher_and_scored_on_unseen_images_too(write, report):
    record = {"kind": "teacher", "teacher": {"backbone": "vit_small_patch14_dinov2.lvd142m", "weights": "pretrained"}}
    for domain in "photo", "sketch":
        unseen = {"unseen_accuracy": {domain: 0.8}, "unseen_images": {domain: 5}}
        write(
            "student", domain, 0, 0.9, adaptation=record | unseen, inputs={"data": "d", "adaptation.pictures": domain}
        )
    whole, unseen = report("--json").json["tables"]
    assert [[row["mean"]["mean"] for row in table["rows"]] for table in (whole, unseen)] == [[0.9], [0.8]]
    assert "web-trained" in whole["title"] and "did not see" in unseen["title"]


def test_runs_on_other_images_of_the_same_names_stand_apart(write, report):
    for seed, inputs in enumerate([{}, {"pictures": "a"}]):
        write("erm", "photo", seed, 0.5, inputs={"data": "d"} | inputs)
    assert len(report("--json").json["tables"]) == 1
    write("erm", "photo", 2, 0.5, inputs={"data": "d", "pictures": "b"})
    assert len(report("--json").json["tables"]) == 3


def test_further_scores_reach_the_report_and_replace_nothing(write, report):
    for seed in range(2):
        run = write("erm", "photo", seed, 0.5)
        for data, scores in ("blurred", {"photo": 0.2, "x-ray": 0.1}), ("noisy", {"photo": 0.3}):
            scores = {name: {"accuracy": value} for name, value in scores.items()}
            FurtherScores(data=data, data_name=data, target_images={}, target_scores=scores, finished="").keep(run)
    own, *later = report("--json").json["tables"]
    blurred, noisy = sorted(later, key=lambda table: table["title"])
    assert [table["rows"][0]["cells"]["photo"]["mean"] for table in (own, blurred, noisy)] == [0.5, 0.2, 0.3]
    assert "on blurred" in blurred["title"] and "art_painting+cartoon+sketch → x-ray" in blurred["columns"]


def test_latex_has_names_a_label_and_bold_and_compiles(write, report, tmp_path):
    for (method, gain), domain, seed in product([("erm", 0), ("a_&--\x07`~", -0.1)], DOMAINS, range(2)):
        write(method, domain, seed, 0.5 + gain * (1 + seed / 100))
    flags = ["--names", "erm=ERM", "art_painting=Art", "--label=tab:pacs", "--baseline=erm", "--published=domainbed"]
    text = report(*flags, "--format=latex").out
    assert r"ERM & \textbf{50.0 $\pm$ 0.0}" in text and "Method & Art &" in text and "ERM (published) & 84.7 &" in text
    assert r"\label{tab:pacs}" in text and r"\label{tab:pacs-differences}" in text
    if not shutil.which("pdflatex"):
        pytest.skip("compiling needs pdflatex")
    (tmp_path / "t.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}" + text + r"\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


def test_published_figures_as_a_spreadsheet_saves_them(write, report, tmp_path):
    write("erm", "photo", 0, 0.5)
    path = tmp_path / "p.csv"
    path.write_text("\ufeff\nMethod;Art_Painting;Cartoon;Photo;Sketch;Avg\r\nMine;84,7 ± 0,4;80,8;-;79 %;85,5\r\n")
    assert (
        "| Mine (published) | 84.7 (0.4) | 80.8 | - | 79.0 | 85.5 |"
        in report("--published", path, "--format=markdown").out
    )
    for figure, message in ("nan", "line 2: 'nan' under 'mean'"), ("0.85", "per cent"):
        path.write_text(f"method,mean\nMine,{figure}\n")
        assert message in report("--published", path).err


def test_no_output_replaces_an_input(write, report, tmp_path):
    run, figures = write("erm", "photo", 0, 0.5), tmp_path / "p.csv"
    figures.write_text("method,mean\nMine,80\n")
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "runs/results.jsonl").write_text((run / "result.json").read_text())
    before = {path: path.read_bytes() for path in (figures, run / "result.json")}
    for out in figures, tmp_path / "link/p.csv", run / "result.json", run / "run.json", run / "scores/a.json":
        assert report("--published", figures, "--out", tmp_path / "first.md", out).status == 2
    assert before == {path: path.read_bytes() for path in before} and not (tmp_path / "first.md").exists()


def test_a_cell_with_a_carriage_return_stays_one_cell():
    assert [*csv.reader(io.StringIO(csv_text(["a\rb", "c"], []), newline=""))] == [["a\rb", "c"]]


def test_from_python_a_table_shows_itself_and_converts(write, tmp_path):
    for domain in DOMAINS:
        write("<b>mine", domain, 0, 0.5)
    write("erm", "photo", 0, 0.25)
    result = sagnet_rp.report(tmp_path / "runs", baseline="erm")
    frame, long = result.to_dataframe(), result.tables[0].to_dataframe(long=True)
    assert frame.loc["<b>mine", "mean"] == 0.5 and frame.loc["erm"].isna().sum() == 4
    assert long.set_index("column").loc["photo minus erm", "mean"] == 0.25
    assert "<td>&lt;b&gt;mine</td>" in result._repr_html_() and "| erm |" in repr(result)
    for mistake in {"metric": "auc"}, {"label": "a}"}, {"names": {"typo": "x"}}, {"targets": "typo"}, {"out": "t.doc"}:
        with pytest.raises(UserError):
            sagnet_rp.report(tmp_path / "runs", **mistake)


def test_the_work_grows_in_step_with_the_rows_and_needs_no_torch(write, tmp_path):
    def calls(rows):
        folders = [write("erm", "photo", 0, 0.5, settings={"optimizer.lr": 1 / (n + 1)}) for n in range(rows)]
        with cProfile.Profile() as profile:
            sagnet_rp.report(*folders).to_markdown()
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(60) < 10.5 * calls(6)
    script = "import sys, sagnet_rp; sagnet_rp.report(sys.argv[1]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "runs/0"], check=True)


def test_seeds_that_do_not_vary_give_no_star():
    gap = Difference.between(*(Cell.of(dict.fromkeys(range(3), score)) for score in (0.951, 0.95)))
    assert correct([gap]) == 0 and (gap.interval, gap.significant) == (None, False)
