import re

import pytest
import timm
import torch

from sagnet_rp import load_model
from sagnet_rp.models.backbones import empty_backbone, exact_name
from sagnet_rp.models.features import FrozenEncoder
from sagnet_rp.models.text import text_anchor
from sagnet_rp.runs.config import run_settings
from sagnet_rp.runs.result import is_web_trained
from sagnet_rp.settings.loading import FOLDERS, shipped_configs
from sagnet_rp.training.pipeline import start_model

RECIPES = [
    name
    for folder in FOLDERS
    for name in shipped_configs(folder)
    if re.search("clip|dinov2|^probe|siglip|zero_shot", name)
]


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_ends_as_an_ordinary_run(cli, tiny, vit, tiny_clip, pictures, tmp_path, recipe):
    flags = [*vit, f"--model.text.tower={tiny_clip[1]}", "--trainer.max_steps=2", "--data.size=64"]
    command = "train", "-c", recipe, tiny, *flags, "--out", tmp_path
    assert "Run folder" in cli(*command).out
    result = cli(*command, "--json").json
    assert cli("evaluate", tmp_path, "--json").json["target_accuracy"] == result["target_accuracy"]
    assert load_model(tmp_path).backbone.state_dict().keys() == empty_backbone("test_vit", 3, 64).state_dict().keys()
    model = run_settings([recipe]).model
    assert is_web_trained(model.backbone, model.weights) == (recipe != "probe")


@pytest.mark.parametrize(
    ("backbone", "web"),
    [
        ("resnet18.tv_in1k", False),
        ("resnet50.a1_in1k", False),
        ("alexnet", False),
        ("vit_base_patch16_224.augreg2_in21k_ft_in1k", False),
        ("vit_small_patch16_224.dino", False),
        ("regnety_160.swag_ft_in1k", True),
        ("resnet50.fb_swsl_ig1b_ft_in1k", True),
        ("vit_base_patch16_siglip_224", True),
        ("convnext_base.clip_laion2b", True),
    ],
)
def test_web_trained_backbones_are_known_by_name(backbone, web):
    assert is_web_trained(backbone) == web and not is_web_trained(backbone, "random")


def test_real_clip_gives_the_similarities_of_open_clip(shared):
    """Both towers, QuickGELU and the preprocessing at once. It runs only where the weights are already at hand."""
    open_clip = pytest.importorskip("open_clip")
    from huggingface_hub import try_to_load_from_cache
    from PIL import Image

    if not try_to_load_from_cache("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors"):
        pytest.skip("CLIP has not been downloaded")
    paths = sorted((shared / "data/paintings").glob("*.jpg"))[:2]
    settings = run_settings(["pacs/clip"], {"model.text.prompts": "a photo of a {}."})
    classes = ["night_sky", "wave"]
    features, anchor = FrozenEncoder(start_model(settings, classes))(paths), text_anchor(settings.model, classes, 768)
    shared_space = torch.nn.functional.normalize(features @ anchor.projection.T)
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    with torch.no_grad():
        images = model.eval().encode_image(torch.stack([transform(Image.open(path)) for path in paths]), True)
        text = model.encode_text(open_clip.tokenize(["a photo of a night sky.", "a photo of a wave."]), True)
    torch.testing.assert_close(shared_space @ anchor.weight.T, 100 * images @ text.T, atol=1e-2, rtol=0)


def test_only_whole_words_of_a_files_name_count():
    names = ["radiology.pt", "eclipse.pt", "evaluation.pt", "internal.pt", "open_clip_model.pt", "dinov2_vits14.pth"]
    assert [is_web_trained("resnet18.tv_in1k", name) for name in names] == [False] * 4 + [True] * 2


def test_weights_that_need_quickgelu_get_it(tmp_path):
    natives = [name for name in timm.list_pretrained("vit*") if "QuickGELU" in str(timm.get_pretrained_cfg(name).notes)]
    assert len(natives) > 10 and all("quickgelu" in exact_name(name) for name in natives)
    assert exact_name(name := "vit_base_patch32_clip_224.laion2b") == name
    torch.save({"weight": torch.ones(1)}, tmp_path / "clip.pt")
    (tmp_path / "open_clip_config.json").write_text('{"model_cfg": {"quick_gelu": true}}')
    assert "quickgelu" in exact_name("vit_base_patch32_clip_224", tmp_path / "clip.pt")
