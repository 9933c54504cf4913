"""The tutorials are run as they are written, at a small size, and the site builds without a broken link."""

import csv
import json
import re
import shlex
import shutil
from contextlib import chdir, suppress
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sagnet_rp.cli.main import main
from sagnet_rp.cli.parsing import Parser
from sagnet_rp.experiments.derive import STAGES
from sagnet_rp.settings.loading import find_config
from sagnet_rp.settings.train import TrainSettings

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Runs a page's `bash` and `python` blocks.

    `sh` blocks install or download, and are left out. `shrink` has further flags for each command.
    """
    monkeypatch.chdir(tmp_path)

    def run(page, shrink):
        printed, names = [], {}
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S):
            if language == "python":
                exec(code, names)
            elif language == "bash":
                for line in code.replace("\\\n", "").splitlines():
                    program, command, *words = shlex.split(line, comments=True)
                    outcome = cli(command, *words, *shrink.get(command, []))
                    assert (program, outcome.status) == ("sagnet-rp", 0), f"{line}\n{outcome.err}"
                    printed.append(outcome.out + outcome.err)
        return "\n".join(printed), names

    return run


def test_the_researchers_tutorial(follow, tiny, monkeypatch):
    monkeypatch.setattr(TrainSettings, "needs_this_process", lambda self: True)  # jobs skip an interpreter's start
    small = ["-c", tiny, "--trainer.max_steps", 1]
    stimuli = Path("stimuli")
    stimuli.mkdir()
    pictures = sorted(Path(json.loads(Path(tiny).read_text())["data"]["root"]).rglob("*.png"))
    names = [f"{shape}1-{texture}1.png" for shape in ("cat", "dog", "car") for texture in ("cat", "dog", "car")]
    for picture, name in zip(pictures, names, strict=False):
        shutil.copy(picture, stimuli / name)
    shrink = {"train": small, "sweep": small, "shape-bias": ["--stimuli", stimuli, "--size", 32]}

    page = (ROOT / "docs/algorithms.md").read_text()
    for name, language in {"my_vrex.py": "python", "my_vrex.yaml": "yaml"}.items():
        Path(name).write_text(re.findall(f"```{language}\n(.*?)```", page, re.S)[0])

    printed, names = follow("docs/tutorial-researcher.md", shrink)

    assert "36 jobs" in printed  # the page's 48, with three domains instead of four
    assert len(names["table"]) == 4
    assert all(word in Path("table.tex").read_text() for word in ("Ours", "CORAL", r"\label{tab:pacs}"))
    assert len(list(Path("runs/search").rglob("result.json"))) == 6
    assert len(list(Path("runs/search").rglob("selected.ckpt"))) == 2
    assert Path("runs/first/report.html").exists()


def test_the_engineers_tutorial(follow):
    pytest.importorskip("onnxscript")
    rng, classes = np.random.default_rng(0), ("red", "green", "blue")
    for site, (number, name) in product(("sites/north", "sites/south", "sites/west", "new_site"), enumerate(classes)):
        Path(site, name).mkdir(parents=True)
        for n in range(70 if site == "new_site" else 12):
            cells = rng.integers(0, 60, (4, 4, 3)) + 180 * np.eye(3)[number]
            Image.fromarray(cells.astype(np.uint8)).resize((32, 32)).save(f"{site}/{name}/{n}.png")
    Path("audit.csv").write_text(
        "path,label\n" + "".join(f"{p},{p.parent.name}\n" for p in Path("new_site").glob("*/*"))
    )
    small = ["--model.backbone", "test_resnet", "--model.weights", "random", "--data.size", 32]

    _, names = follow("docs/tutorial-engineer.md", {"auto": ["--candidates", "custom_dinov2", *small]})

    with Path("labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    accepted = [row["label"] == Path(row["path"]).parent.name for row in rows if row["abstained"] == "False"]
    assert len(rows) == len(names["found"].predictions) == 210 and len(accepted) > 100 and np.mean(accepted) >= 0.95
    assert len(json.loads(Path("runs/model/auto.json").read_text())["estimate"]["by_domain"]) == 3
    assert "At new_site the accuracy is" in Path("runs/adapted/export/README.md").read_text()
    for file in ("runs/model/auto-data.png", "audit/label.html", "runs/adapted/export/model.onnx"):
        assert Path(file).stat().st_size


def test_every_command_in_the_manual_has_real_flags_and_configs(monkeypatch, capsys):
    class Parsed(Exception):
        pass

    def parse_and_stop(parser, words, parse=Parser.parse_args):
        args = vars(parse(parser, words))
        for name in [*args.get("config", ()), *(args.get("methods") or ())]:
            for part in name.split("+"):
                assert part.endswith(".yaml") or "{" in part or part in STAGES or find_config(part)
        raise Parsed

    monkeypatch.setattr(Parser, "parse_args", parse_and_stop)
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("studies/*/README.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages).replace("\\\n", " ")
    lines = re.findall(r"^ *sagnet-rp (.*)", text.replace("python train.py", "sagnet-rp train"), re.M)
    assert len(lines) > 40
    for line in lines:
        with suppress(Parsed):
            main(shlex.split(re.sub(r"\$\{?\w+\}?", "erm", line), comments=True))
            pytest.fail(f"sagnet-rp {line}\n{capsys.readouterr().err}")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("mkdocstrings")
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    folder = tmp_path_factory.mktemp("site")
    with chdir(ROOT):
        build(load_config(site_dir=str(folder), strict=True))
    return folder


def test_the_site_builds_with_its_reference(site):
    for page, expected in {"api": "load_model", "settings": "optimizer.lr", "commands": "--max-error"}.items():
        assert expected in (site / f"reference/{page}.html").read_text("utf-8")


@pytest.mark.parametrize("query", ["--data.size", "max_steps", "--max-miss"])
def test_the_sites_search_works_from_disk(site, browser, query):
    tab = browser.new_page()
    tab.route("http*://**", lambda route: route.abort())
    tab.goto((site / "index.html").as_uri())
    tab.click(".md-search__input")
    tab.keyboard.type(query)
    tab.wait_for_selector(f".md-search-result__item:has-text('{query.lstrip('-')}')")
