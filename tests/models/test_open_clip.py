"""open_clip's models by name, against open_clip's own outputs from the same random weights."""

import pytest
import torch
from safetensors.torch import save_file

from sagnet_rp.errors import UserError
from sagnet_rp.models.backbones import backbone_from, check_backbone
from sagnet_rp.models.open_clip_names import with_own_activation
from sagnet_rp.models.weights import Weights
from sagnet_rp.runs.config import run_settings

open_clip = pytest.importorskip("open_clip")


@pytest.mark.parametrize(
    "name",
    [
        "ViT-B-32:openai",
        "ViT-B-32:laion2b_s34b_b79k",
        "ViT-B-32-SigLIP2-256:webli",
        "RN50:openai",
        "convnext_base:laion400m_s13b_b51k",
    ],
)
def test_a_supported_family_gives_open_clips_image_features(name, tmp_path):
    model, tag = name.split(":")
    config = open_clip.get_model_config(with_own_activation(model, tag))
    assert config.get("quick_gelu", False) == (tag == "openai")
    torch.manual_seed(0)
    tower = open_clip.model._build_vision_tower(config["embed_dim"], config["vision_cfg"], tag == "openai").eval()
    for key, parameter in tower.named_parameters():
        if key.endswith(("bn3.weight", "gamma")):  # which start near zero, and would hide their blocks
            parameter.data.fill_(0.2)
    save_file(
        {f"visual.{key}": value.contiguous() for key, value in tower.state_dict().items()}, tmp_path / "w.safetensors"
    )

    settings = run_settings([], {"model.backbone": name})
    size = config["vision_cfg"]["image_size"]
    ours, images = (
        backbone_from(Weights.read(tmp_path / "w.safetensors"), name, size).eval(),
        torch.randn(1, 3, size, size),
    )
    with torch.no_grad():
        torch.testing.assert_close(ours(images), tower(images), atol=2e-4, rtol=1e-3)
    assert (settings.data.size, settings.data.eval_crop) == (size, None if "SigLIP" in name else 1)


@pytest.mark.parametrize("start", ["mammut", "EVA02", "MobileCLIP", "PE-Core", "coca"])
def test_any_other_family_is_refused_before_a_download(start):
    names = [":".join(pair) for pair in open_clip.list_pretrained() if start.lower() in pair[0].lower()]
    if not names:
        pytest.skip(f"this open_clip has no {start}")
    for name in names:
        with pytest.raises(UserError, match="is not supported"):
            check_backbone(name)
