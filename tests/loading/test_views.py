"""Turned views, and zero-shot runs."""

import numpy as np
import pytest
import torch
from scipy.ndimage import affine_transform
from torch.nn.functional import normalize

from sagnet_rp import evaluate, export, load_model, predict, train
from sagnet_rp.analysis.observer import open_model
from sagnet_rp.datasets.benchmarks import CATEGORIES
from sagnet_rp.errors import UserError
from sagnet_rp.experiments.auto.budget import _flops
from sagnet_rp.loading.augment.turns import draw_turns, spread, turn
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.data import DataSettings

VIEWS = {"symmetry": "all", "zoom": [0.5, 1.5], "views": 3}


def test_a_view_is_scipys_affine_map():
    image, maps = torch.rand(1, 1, 16, 16, dtype=torch.float64), spread(4, "all", (0.45, 1.5))
    for matrix, view in zip(maps, turn(image.expand(4, -1, -1, -1), torch.tensor(maps)), strict=True):
        rows_first, centre = matrix[::-1, ::-1], np.full(2, 7.5)
        expected = affine_transform(image[0, 0], rows_first, centre - rows_first @ centre, order=1, mode="reflect")
        np.testing.assert_allclose(view[0], expected, atol=1e-9)


@pytest.mark.parametrize("tuning", ["probe", "fine_tune"])
def test_the_run_its_cache_and_its_export_average_the_same_views(tiny, pictures, tmp_path, tuning):
    run, paths = train(tuning, tiny, data=VIEWS, out=tmp_path / "run"), sorted(pictures.rglob("0.png"))
    model = load_model(run)
    images, maps = torch.stack([*map(model.preprocessing, paths)]), torch.tensor(spread(3, "all", (0.5, 1.5)))
    expected = sum(model.backbone(turn(images, one.expand(9, 2, 2))) for one in maps).detach() / 3
    found = [[*one.probabilities.values()] for one in predict(run, paths).predictions]
    torch.testing.assert_close(torch.tensor(found), expected.softmax(1), atol=1e-4, rtol=0)
    if tuning == "probe":
        session = pytest.importorskip("onnxruntime").InferenceSession(export(run).folder / "model.onnx")
        np.testing.assert_allclose(session.run(None, {"images": images.numpy()})[0], expected, atol=1e-3)
        assert run_settings([], {"model.weights": str(run.folder / "export")}).data.views == 3


def test_training_turns_and_flips_only_what_the_symmetry_allows():
    rng = np.random.default_rng(0)
    assert draw_turns(4, "mirror", (1, 1), rng) == [] and DataSettings(symmetry="mirror").augmentation.flip == 0.5
    (zoomed,), (turned,) = draw_turns(99, "none", (0.5, 2), rng), draw_turns(99, "all", (1, 1), rng)
    assert not zoomed.arguments[0][:, 0, 1].any() and np.ptp(turned.arguments[0][:, 0, 1]) > 1.9


def test_predict_computes_nothing_for_images_that_a_command_has_seen(tiny, pictures, tmp_path, passes):
    run = train("probe", tiny, out=tmp_path / "run")
    (tmp_path / "cut.png").write_text("no image")
    passes.clear()
    assert len(predict(run, pictures).predictions) == 63 and not passes
    assert len(predict(run, pictures / "art", tmp_path / "cut.png").errors) == 1


def test_zero_shot_needs_only_the_class_names(tiny, tiny_clip, vit_file, pictures, tmp_path):
    model = {"backbone": "test_vit", "weights": vit_file, "text.tower": tiny_clip[1]}
    with_data = train("zero_shot", tiny, model=model, out=tmp_path / "with")
    alone = train(
        "zero_shot",
        model=model,
        data={"classes": ["owl", "cat", "dog"], "size": 32},
        trainer={"precision": "float32"},
        out=tmp_path / "alone",
    )
    assert (alone.method, alone.sources, alone.val_accuracy) == ("zero_shot", [], None)
    found = evaluate(alone, data={"root": pictures})
    assert found.target_accuracy["sketch"] == with_data.target_accuracy["sketch"] and {*found.roles.values()} == {
        "held out"
    }
    assert export(alone, format="safetensors").files[0].exists()
    with pytest.raises(UserError, match="needs a backbone with a text tower"):
        train("zero_shot", "dinov2")


def test_a_zero_shot_models_shape_bias_is_read_through_the_16_names(tiny_clip, vit_file, tmp_path):
    model = {"backbone": "test_vit", "weights": vit_file, "text.tower": tiny_clip[1]}
    runs = [
        train("zero_shot", model=model, data={"classes": names, "size": 32}, out=tmp_path / str(len(names)))
        for names in (["owl", "hen"], sorted(CATEGORIES))
    ]
    images, observer = torch.randn(2, 3, 32, 32), open_model(str(runs[0].folder), torch.device("cpu"))
    torch.testing.assert_close(*(normalize(model(images)) for model in (observer.module, load_model(runs[1]))))


def test_the_work_of_a_transformer_is_counted():
    """A ViT-B/16 takes 17.6 billion multiply-adds (Touvron et al. 2021)."""
    assert _flops("vit_base_patch16_224", 224) == pytest.approx(2 * 17.6e9, rel=0.01)
