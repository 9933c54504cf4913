import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from sagnet_rp.adaptation.batch_norm import blend_statistics, clarity
from sagnet_rp.adaptation.tent import Tent
from sagnet_rp.adaptation.to_site import Adapt, shares_of
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.splits import Split
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.predictions import predictions_of
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.classifier import Classifier

PLAIN = Preprocessing(32, None, (0, 0, 0), (1, 1, 1))


class Reddest(nn.Module):
    """Names the brightest channel, through two batch norms or none."""

    def __init__(self, norms):
        super().__init__()
        self.norms, self.head = nn.Sequential(*(nn.BatchNorm2d(3) for _ in range(norms))), nn.Linear(3, 3)
        self.head.load_state_dict({"weight": torch.eye(3) * (3 if norms else 30), "bias": torch.zeros(3)})
        if norms:
            self.norms[0].running_mean.fill_(0.4)
            self.norms[0].running_var.fill_(0.01)

    def forward(self, images):
        return self.head(self.norms(images).mean((2, 3)))

    pretrained_cfg = {"classifier": "head"}  # noqa: RUF012

    def get_classifier(self):
        return self.head


def tinted(folder, labels, tint):
    """Images that are brighter in the channel of their class, from a camera that adds `tint` to red."""
    rng = np.random.default_rng(0)
    for number, label in enumerate(labels):
        colour = rng.normal(85, 7, 3) + 50 * np.eye(3)[label] + [tint, 0, 0]
        Image.new("RGB", (32, 32), tuple(colour.astype(int))).save(folder / f"{number}.png")
    return [Sample(str(folder / f"{number}.png"), "", "", str(number)) for number in range(len(labels))]


def unlabelled(samples):
    return Split({}, {}, {}, "", unlabelled=samples)


def accuracies(folder, norms, labels, tint, **options):
    model, samples = Classifier("", Reddest(norms), "rgb", PLAIN).eval(), tinted(folder, labels, tint)
    before = predictions_of(model, samples)
    model, _ = Adapt(**options)(model, unlabelled(samples))
    return [np.mean(table.predicted.numpy() == labels) for table in (before, predictions_of(model, samples))]


def test_a_tinted_camera_is_corrected_in_batch_norm(tmp_path):
    before, after = accuracies(tmp_path, 2, [0, 1, 2] * 40, tint=45)
    assert before < 0.85 and after > 0.97


@pytest.mark.parametrize("norms", [2, 0])
def test_known_shares_correct_a_tint_that_hides_the_classes(tmp_path, norms):
    before, after = accuracies(tmp_path, norms, [0, 1, 2] * 40, tint=85, class_shares={"r": 1 / 3})
    assert before < 0.4 and after > 0.97


@pytest.mark.parametrize("norms", [2, 0])
@pytest.mark.parametrize("labels", [[1], [0, 2, 2], [1] * 80, [0] * 74 + [1, 2] * 3], ids=len)
def test_few_images_and_uneven_classes_do_no_harm(tmp_path, norms, labels):
    assert accuracies(tmp_path, norms, labels, tint=0) == [1, 1]


@pytest.mark.parametrize(
    ("labels", "tint", "norms"), [([0, 1, 2] * 20, 35, 1), ([0] * 60 + [1, 2] * 10, 0, 0)], ids=["camera", "class"]
)
def test_statistics_are_kept_if_they_describe_the_camera_and_undone_if_a_class(tmp_path, labels, tint, norms):
    site = unlabelled(tinted(tmp_path, labels, tint))
    model, fit = Adapt()(Classifier("", Reddest(2), "rgb", PLAIN).eval(), site)
    assert fit.batch_norms == norms
    assert torch.equal(model.backbone.norms[0].running_mean, torch.full((3,), 0.4)) == (not norms)

    once = {name: weight.clone() for name, weight in model.weights().items()}
    model, _ = Adapt()(model, site)
    torch.testing.assert_close(model.weights(), once)


def test_clarity_is_greatest_for_one_class_in_each_row_whatever_the_scale():
    one_class, two_classes = torch.eye(3), 1 - torch.eye(3)
    assert clarity(one_class) == pytest.approx((2 / 3) ** 0.5)
    assert clarity(50 * one_class + torch.arange(3.0)[:, None]) == pytest.approx((2 / 3) ** 0.5)
    assert clarity(two_classes) == pytest.approx((1 / 6) ** 0.5)
    assert clarity(torch.zeros(4, 3)) == 0


def test_with_two_classes_clarity_is_the_mean_margin_over_its_root_mean_square():
    logits = torch.randn(50, 2, generator=torch.Generator().manual_seed(0))
    margins = np.abs(np.diff(logits.numpy()))
    assert clarity(logits) == pytest.approx(margins.mean() / np.sqrt(2 * np.mean(margins**2)))


def test_statistics_that_training_froze_stay(tmp_path):
    model = Classifier("", Reddest(2), "rgb", PLAIN).eval()
    model.has_frozen_norm = True
    _, fit = Adapt()(model, unlabelled(tinted(tmp_path, [0, 1, 2] * 10, 35)))
    assert fit.batch_norms == 0 and model.backbone.norms[0].running_mean.tolist() == pytest.approx([0.4] * 3)


def test_blended_statistics_are_those_of_all_the_images(tmp_path):
    views = torch.randint(256, (150, 32, 32, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    views[30:] //= 3
    model = Classifier("", Reddest(1), "rgb", PLAIN).eval()
    (layer,) = model.backbone.norms
    for number, view in enumerate(views):
        Image.fromarray(view.numpy()).save(tmp_path / f"{number}.png")
    blend_statistics(model, {layer: 0.75}, [Sample(str(tmp_path / f"{n}.png"), "", "", "") for n in range(150)])
    pixels = views.numpy().reshape(-1, 3) / 255
    np.testing.assert_allclose(layer.running_mean, 0.25 * 0.4 + 0.75 * pixels.mean(0), rtol=1e-4)
    np.testing.assert_allclose(layer.running_var, 0.25 * 0.01 + 0.75 * pixels.var(0), rtol=5e-4)
    assert not layer._forward_pre_hooks


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_vit", {"img_size": 32}),
        ("test_convnext", {}),
        ("test_resnet", {}),
        ("deit_tiny_distilled_patch16_224", {"img_size": 32, "depth": 1}),
    ],
)
def test_the_weights_give_the_logits_that_the_record_has(tmp_path, name, options):
    torch.manual_seed(0)
    model = Classifier(name, timm.create_model(name, num_classes=3, **options), "rgb", PLAIN).eval()
    model, fit = Adapt()(model, unlabelled(tinted(tmp_path, [0, 1, 2] * 7, 0)))
    images = torch.stack([PLAIN(sample.path) for sample in fit.after.samples])
    torch.testing.assert_close(model(images).detach(), fit.after.logits, atol=2e-3, rtol=1e-3)
    assert not torch.allclose(fit.after.logits, fit.before.logits, atol=1e-3)


def test_shares_are_fractions_or_percentages_and_the_rest_is_divided():
    assert shares_of({"r": 0.5}, "rgb").tolist() == shares_of({"r": 50, "g": 25, "b": 25}, "rgb").tolist()
    for wrong in ({"x": 0.5}, {"r": 0.9, "g": 0.3}, {"r": 0.2, "g": 0.2, "b": 0.2}, {"r": -0.1}):
        with pytest.raises(UserError, match="--class-shares"):
            shares_of(wrong, "rgb")


def test_tent_takes_the_papers_step_on_the_norm_layers_alone(tmp_path):
    samples = tinted(tmp_path, [0, 1, 2] * 7, 30)
    images = torch.stack([PLAIN(sample.path) for sample in samples])
    plain = Reddest(2).train()
    optimizer = torch.optim.Adam(plain.norms.parameters(), 1e-3)
    torch.distributions.Categorical(logits=plain(images)).entropy().mean().backward()
    optimizer.step()

    model, _ = Tent()(Classifier("", Reddest(2), "rgb", PLAIN).eval(), unlabelled(samples))
    for name in ("norms.1.weight", "norms.1.bias", "head.weight"):
        torch.testing.assert_close(model.weights()[name], plain.state_dict()[name])
    torch.testing.assert_close(model(images), plain(images), atol=1e-2, rtol=0)
