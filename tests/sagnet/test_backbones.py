import pytest
import timm
import torch
from safetensors.torch import save_file

from sagnet_rp import SagNet
from sagnet_rp.errors import UserError
from sagnet_rp.models.backbones import empty_backbone, start_backbone
from sagnet_rp.settings.model import ModelSettings


@pytest.mark.parametrize(
    ("name", "stride", "side"),
    [
        ("resnet18", None, 8),
        ("test_resnet", 4, 16),
        ("test_resnet", 32, 2),
        ("test_convnext", 8, 8),
        ("test_efficientnet", 16, 4),
        ("regnetx_002", 8, 8),
        ("test_vit", 2, 17),
        ("alexnet", None, 7),
    ],
)
def test_the_parts_make_the_plain_model(name, stride, side):
    backbone = empty_backbone(name, 3, 64, dropout=0.5)
    names = list(backbone.state_dict())
    network, images = SagNet(backbone, stride, size=64).eval(), torch.randn(2, 3, 64, 64)
    assert network.extractor(images).shape[2] == side
    assert torch.equal(network(images), backbone(images))
    assert list(backbone.state_dict()) == names

    front, back, style = (
        {*part.parameters()} for part in (network.extractor, network.content_head, network.style_head)
    )
    assert front | back == {*backbone.parameters()} and not front & back and not style & back

    features = network.train().extractor(images)
    assert not torch.equal(network.style_head(features), network.style_head(features))  # dropout follows the mode
    network.style_head(features).sum().backward()
    assert all(parameter.grad is not None for parameter in front | style)


def test_a_model_that_cannot_be_split_is_refused_by_name_but_trains_as_erm():
    swin = timm.create_model("swin_tiny_patch4_window7_224", img_size=32, depths=(1, 1), num_heads=(1, 1), embed_dim=8)
    with pytest.raises(UserError, match="swin_tiny_patch4_window7_224 cannot be split"):
        SagNet(swin, size=32)
    assert SagNet(swin, sr=False, style_head=False)(torch.zeros(1, 3, 32, 32)).shape == (1, 1000)


def test_a_cut_that_changes_the_result_is_refused():
    class Shifted(timm.models.ResNet):
        def forward_features(self, images):
            return super().forward_features(images + 1)

    torch.manual_seed(0)  # with some weights, so narrow a network gives every image the same logits
    with pytest.raises(UserError, match="Shifted cannot be split"):
        SagNet(Shifted(timm.models.resnet.BasicBlock, (1, 1, 1, 1), channels=(8, 8, 8, 8)), size=32)


@pytest.mark.parametrize(
    ("name", "classes", "file"),
    [
        ("test_resnet", 1000, "w.pth"),
        ("test_resnet", 5, "w.safetensors"),
        ("test_resnet", 0, "w.pt"),
        ("test_vit", 1000, "w.pth"),
    ],
)
def test_weights_from_a_local_file(tmp_path, name, classes, file):
    source, path = empty_backbone(name, classes, 32).eval(), tmp_path / file
    (save_file if file.endswith("safetensors") else torch.save)(source.state_dict(), path)
    start = start_backbone(ModelSettings(backbone=name, weights=str(path)), 3, 32)
    images = torch.randn(2, 3, 32, 32)
    features = start.backbone.eval().forward_features(images)
    assert torch.equal(features, source.forward_features(images))
    assert start.backbone(images).shape == (2, 3)
    if classes == 1000:
        assert torch.equal(start.imagenet_head(start.backbone.forward_head(features, pre_logits=True)), source(images))
    else:
        assert start.imagenet_head is None


def test_weights_that_do_not_fit_are_an_error(tmp_path):
    state = empty_backbone("test_resnet", 3, 32).state_dict()
    del state["layer2.0.conv1.weight"]
    torch.save(state, tmp_path / "partial.pth")
    (tmp_path / "text.pth").write_text("not found")
    for file, cause in [("partial.pth", r"layer2\.0\.conv1"), ("text.pth", "damaged"), ("absent.pth", "no file")]:
        with pytest.raises(UserError, match=f"{file}.*{cause}"):
            start_backbone(ModelSettings(backbone="test_resnet", weights=str(tmp_path / file)), 3, 32)


def test_weights_that_cannot_be_had_are_never_a_random_start(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", offline)
    with pytest.raises(UserError, match=r"(?s)resnet18\.tv_in1k cannot be had.*--model\.weights FILE"):
        start_backbone(ModelSettings(), 3, 32)
