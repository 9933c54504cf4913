import re

import pytest

from sagnet_rp.cli.main import main
from sagnet_rp.cli.parsing import COMMON, settings_of
from sagnet_rp.settings.train import TrainSettings


@pytest.fixture
def train_help(capsys, monkeypatch):
    def show(*topic):
        monkeypatch.setenv("COLUMNS", "80")
        with pytest.raises(SystemExit, match="0"):
            main(["train", "--help", *topic])
        text = capsys.readouterr().out
        return text, set(re.findall(r"^  --(\S+)", text, re.M))

    return show


def test_help_is_short_and_points_to_the_rest(train_help):
    text, flags = train_help()
    assert len(text.splitlines()) < 70
    assert {name for name in flags if "." in name} == COMMON & set(dict(settings_of(TrainSettings)))
    assert "--help all" in " ".join(text.split())


def test_the_rest_comes_on_request(train_help):
    assert train_help("all")[1] >= {name for name, _ in settings_of(TrainSettings) if not name.startswith("sweep")}
    assert {name.partition(".")[0] for name in train_help("optimizer")[1]} == {"optimizer"}
    assert {"model.sr.rp.rate", "model.cr.rp"} < train_help("rp")[1]


def test_an_unknown_group_lists_the_groups(cli):
    outcome = cli("train", "--help", "optimiser")
    assert outcome.status == 2
    assert "optimizer" in outcome.err
