import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sagnet_rp.cli.main import COMMANDS
from sagnet_rp.settings.loading import shipped_configs

CHECKOUT = Path(__file__).parents[1]


def python(*argv, **options):
    return subprocess.check_output([sys.executable, *argv], text=True, **options)


def test_help_imports_no_heavy_library():
    script = f"""
import contextlib, sys
from sagnet_rp.cli.main import main
for command in {[[], *([name] for name in COMMANDS), ["data", "check"], ["data", "download"]]}:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
print(sorted({{"torch", "numpy", "matplotlib", "scipy"}} & set(sys.modules)))
"""
    printed = python("-c", script)
    assert printed.count("usage: sagnet-rp") == len(COMMANDS) + 3 and printed.endswith("[]\n")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs Python in an empty folder, on a wheel built from a git URL. Dependencies are this environment's."""
    home = tmp_path_factory.mktemp("install")
    left_out = shutil.ignore_patterns(".*", "docs", "studies", "tests", "__pycache__")
    shutil.copytree(
        CHECKOUT,
        home / "source",
        ignore=lambda at, names: {*left_out(at, names), *(["runs"] if Path(at) == CHECKOUT else [])},
    )
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Source"]):
        subprocess.check_call(["git", *command], cwd=home / "source")
    offline = ["--quiet", "--no-deps", "--no-index", "--no-cache-dir"]
    python("-m", "pip", "wheel", *offline, "--no-build-isolation", f"git+{(home / 'source').as_uri()}", cwd=home)
    python("-m", "pip", "install", *offline, "--target", home / "site", *home.glob("*.whl"))
    shutil.rmtree(home / "source")

    def run(*argv):
        return python(*argv, cwd=tmp_path_factory.mktemp("work"), env=os.environ | {"PYTHONPATH": str(home / "site")})

    run.site = home / "site"
    return run


def test_the_wheel_holds_the_code_and_every_config(installed):
    script = "import datamodules as d, sagnet_rp.settings.loading as s; print(d.__file__, s.SHIPPED, sep='\\n')"
    code, configs, names = installed("-c", f"{script}; print([*s.shipped_configs('')])").splitlines()
    assert Path(code).is_relative_to(installed.site) and Path(configs).is_relative_to(installed.site)
    assert names == str([*shipped_configs("")]) and Path(configs, "published/pacs.csv").is_file()


def test_the_demo_runs_from_the_wheel(installed):
    printed = installed(installed.site / "bin/sagnet-rp", "demo", "--trainer.max_steps=2")
    assert "ERM" in printed and "SagNet" in printed and "sketch (held out)" in printed


def test_pacs_trains_from_the_wheel(installed, shared, tiny):
    flags = ["-c", "pacs/sagnet_rp", "cpu", tiny, f"--data.root={shared / 'data/pacs'}", "--data.cache=none"]
    flags += ["--data.sources=cartoon", "--data.target=photo", "--data.workers=0", "--json"]
    result = json.loads(installed(installed.site / "bin/sagnet-rp", "train", *flags))
    assert result["split"] == "official" and result["target_images"] == {"photo": 1670}
