import shutil

import pytest
import torch
from PIL import Image

from sagnet_rp.data.dataset import Sample
from sagnet_rp.models import feature_store
from sagnet_rp.models.feature_store import FeatureStore
from sagnet_rp.settings.loading import load_settings
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.frozen import Frozen
from sagnet_rp.training.views import Views

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def paths(pictures):
    return sorted(pictures.rglob("[01].png"))[:6]


@pytest.fixture
def frozen(tiny):
    def make(seed=0, classes="abc", **settings):
        torch.manual_seed(seed)
        return Frozen(load_settings(TrainSettings, "probe", tiny, **settings), classes, torch.device("cpu"))

    return make


def test_features_are_computed_once_and_follow_the_bytes(frozen, paths, passes, tmp_path):
    first = frozen()
    features = first.features(paths)
    assert sum(passes) == 6
    copies = [shutil.copy(path, tmp_path / f"{number}.png") for number, path in enumerate(paths)]
    assert torch.equal(frozen().features(copies[::-1]), features.flip(0)) and sum(passes) == 6

    Image.new("RGB", (40, 32), "red").save(copies[0])
    found = frozen().features(copies)
    assert sum(passes) == 7
    expected = torch.cat([first.model.embed(first.model.preprocessing(path)[None]) for path in copies])
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"data.size": 40}, {"data.eval_crop": 1}, {"data.value_range": [0, 4095]}]
)
def test_whatever_changes_features_misses_the_cache(frozen, paths, passes, change):
    frozen().features(paths)
    frozen(**change).features(paths)
    assert sum(passes) == 12


def test_a_damaged_file_is_computed_again_and_no_cache_writes_nothing(frozen, paths, empty_cache):
    features = frozen(**{"data.cache": "none"}).features(paths)
    assert not (empty_cache / "features").exists()
    frozen().features(paths)
    (file,) = empty_cache.rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-9])
    assert torch.equal(frozen().features(paths), features) and not file.exists()


def test_an_interruption_keeps_the_finished_shards(monkeypatch):
    monkeypatch.setattr(feature_store, "SHARD", 2)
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


@pytest.mark.parametrize("sr", [{"enabled": False}, {"enabled": True}, {"enabled": True, "rp": "fast"}])
def test_a_view_depends_on_no_other_picture(frozen, paths, sr):
    still = {"crop_scale": [1, 1], "flip": 0, "brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}
    augment = still if sr["enabled"] else {"trivial": 0.5, "randconv": 0.5}
    data = {"cache": "none", "augment": augment, "eval_crop": 1}

    def views(chosen):
        made = frozen(model={"probe": {"views": 2}, "sr": sr}, data=data)
        return Views(made.settings, made.features)(chosen), made.features(chosen)

    together, plain = views(paths)
    torch.testing.assert_close(views(paths[4:1:-2])[0], together[[4, 2]], atol=1e-5, rtol=1e-4)
    assert (together[:, 0] - together[:, 1]).abs().amax(1).min() > 1e-4
    assert (together - plain[:, None]).abs().amax(2).min() > 1e-4


def test_close_calls_are_made_in_float32(frozen, pictures, monkeypatch):
    """Noisy features stand in for those of a half-precision pass."""
    made = frozen()
    paths = sorted(pictures.rglob("*.png"))
    exact = made.features(paths)
    made.classifier.weight.data[1] = made.classifier.weight.data[0] + 1e-3 * torch.randn(exact.shape[1])
    made.classifier.bias.data = torch.tensor([0, 0, -1.0]) - made.classifier.weight.data @ exact.mean(0)
    noisy, row_of = exact + 0.3 * exact.std(0) * torch.randn_like(exact), {path: row for row, path in enumerate(paths)}

    def features(chosen, precision="bf16"):
        return (exact if precision == "float32" else noisy)[[row_of[path] for path in chosen]]

    features.precision = "bf16"
    monkeypatch.setattr(made, "features", features)
    expected = made.classifier(exact).argmax(1)
    assert not torch.equal(made.classifier(noisy).argmax(1), expected)
    assert torch.equal(made.logits({"all": [Sample(path, "", "", "") for path in paths]})["all"].argmax(1), expected)
