import shutil

import pytest
import torch
from PIL import Image

from sagnet_rp.models.features import FeatureStore, FrozenEncoder
from sagnet_rp.runs.config import run_settings
from sagnet_rp.training.pipeline import start_model

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def paths(pictures):
    return sorted(pictures.rglob("[01].png"))[:6]


@pytest.fixture
def frozen(tiny):
    def make(**flags):
        settings = run_settings(["probe", tiny], flags)
        model = start_model(settings, "abc")
        model.settings, model.encoder = settings, FrozenEncoder(model, settings.data.cache != "none")
        return model

    return make


def test_features_are_computed_once_and_follow_the_bytes(frozen, paths, passes, tmp_path):
    first = frozen()
    features = first.encoder.of_each_view(paths)
    assert sum(passes) == 6
    copies = [shutil.copy(path, tmp_path / f"{number}.png") for number, path in enumerate(paths)]
    assert torch.equal(frozen().encoder.of_each_view(copies[::-1]), features.flip(0)) and sum(passes) == 6

    Image.new("RGB", (40, 32), "red").save(copies[0])
    found = frozen().encoder.of_each_view(copies)
    assert sum(passes) == 7
    expected = torch.cat([first.eval().with_features(first.preprocessing(path)[None])[1] for path in copies])
    torch.testing.assert_close(found[:, 0], expected)


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"data.size": 40}, {"data.eval_crop": 1}, {"data.value_range": [0, 4095]}]
)
def test_whatever_changes_features_misses_the_cache(frozen, paths, passes, change):
    frozen().encoder.of_each_view(paths)
    frozen(**change).encoder.of_each_view(paths)
    assert sum(passes) == 12


def test_a_damaged_file_is_computed_again_and_no_cache_writes_nothing(frozen, paths, empty_cache):
    features = frozen(**{"data.cache": "none"}).encoder.of_each_view(paths)
    assert not (empty_cache / "features").exists()
    frozen().encoder.of_each_view(paths)
    (file,) = empty_cache.glob("features/*.sqlite")
    file.write_bytes(file.read_bytes()[:999])
    assert torch.equal(frozen().encoder.of_each_view(paths), features)


def test_an_interruption_keeps_the_finished_shards(monkeypatch):
    monkeypatch.setattr("sagnet_rp.models.features.SHARD", 2)
    hashes, asked = [f"{number:02x}" for number in range(5)], []

    def compute(missing):
        asked.append(missing)
        if len(asked) == 2:
            raise KeyboardInterrupt
        return torch.tensor([[float(key)] for key in missing])

    with pytest.raises(KeyboardInterrupt):
        FeatureStore({}).fetch(hashes, compute, "")
    assert FeatureStore({}).fetch(hashes, compute, "").flatten().tolist() == [0, 1, 2, 3, 4]
    assert asked[2:] == [["02", "03"], ["04"]]


def test_only_the_rows_that_are_asked_for_are_loaded():
    FeatureStore({}).fetch([*"abcd"], lambda missing: torch.eye(4), "")
    store = FeatureStore({})
    assert store.fetch(["c"], None, "").tolist() == [[0, 0, 1, 0]] and [*store.rows.known] == ["c"]
