import sys

import pytest
import timm
import torch
from safetensors.torch import load_file

from sagnet_rp import ContentRandomization, StyleRandomization, load_model
from sagnet_rp.errors import UserError
from sagnet_rp.models.backbones import empty_backbone
from sagnet_rp.models.lora import add_lora, merge_lora
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.model import LoraSettings
from sagnet_rp.training.pipeline import stages_of, start_model
from sagnet_rp.training.plan import RunPlan


@pytest.fixture
def train(cli, tiny, vit, tmp_path):
    """Gives the saved weights."""

    def run(out, overlay, *flags):
        fast = ["--optimizer.lr=0.01", "--optimizer.warmup_steps=0", "--selection.rule=last_step"]
        fast = [] if overlay == "probe" else fast
        assert cli("train", "-c", overlay, tiny, *vit, *fast, *flags, "--out", tmp_path / out, "--json").json
        return load_model(tmp_path / out).backbone.state_dict()

    return run


@pytest.fixture
def build(tiny, vit_file):
    def module(*configs, **settings):
        weights = {"model.backbone": "test_vit", "model.weights": str(vit_file)}
        plan = RunPlan.make(run_settings([*configs, tiny], weights | settings))
        model, (*earlier, last) = start_model(plan.settings, plan.split.classes), stages_of(plan, lambda: None)
        for stage in earlier:
            model, _ = stage(model, plan.split)
        return last.module_for(model, plan.split)

    return module


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext"])
def test_merging_lora_changes_no_logit(name):
    pytest.importorskip("peft")
    backbone, images = empty_backbone(name, 3, 32).eval(), torch.randn(2, 3, 32, 32)
    keys, before = list(backbone.state_dict()), backbone(images)
    add_lora(backbone, LoraSettings(rank=2), 32)
    for key, parameter in backbone.named_parameters():
        if "lora_B" in key:
            torch.nn.init.normal_(parameter, std=0.01)
    changed = backbone(images)
    merge_lora(backbone)
    assert list(backbone.state_dict()) == keys and not torch.allclose(changed, before, atol=1e-5)
    torch.testing.assert_close(backbone(images), changed, atol=1e-5, rtol=1e-4)


def test_lora_changes_only_its_targets_by_its_rank_and_loads_without_peft(train, vit_file, tmp_path, monkeypatch):
    pytest.importorskip("peft")
    flags = ["--model.lora.rank=2", "--model.lora.targets=qkv", "--model.adversary.weight=0", "--average.kind=ema"]
    saved = train("run", "lora", *flags)
    for name, start in load_file(vit_file).items():
        rank = torch.linalg.matrix_rank((saved[name] - start).view(len(start), -1), atol=1e-6)
        assert rank == (2 if name.endswith("qkv.weight") else 0), name
    monkeypatch.setitem(sys.modules, "peft", None)
    assert load_model(tmp_path / "run")(torch.zeros(1, 3, 32, 32)).shape == (1, 3)


def test_lora_with_sagnet_restores_the_same_model_from_its_last_checkpoint(train, tmp_path):
    pytest.importorskip("peft")
    saved = train("run", "lora", "--model.blend=0.3")
    (tmp_path / "run/checkpoints/selected.ckpt").unlink()
    torch.testing.assert_close(train("run", "lora", "--model.blend=0.3"), saved)


def test_lp_ft_starts_from_the_probe_and_is_blended_with_it(train):
    probe = train("probe", "probe")
    tuned, blended = (train(f"blend{share}", "lp_ft", f"--model.blend={share}") for share in (0, 0.25))
    assert not torch.equal(tuned["pos_embed"], probe["pos_embed"])
    torch.testing.assert_close(blended, {name: 0.75 * tuned[name] + 0.25 * probe[name] for name in probe})


def test_a_random_classifier_is_not_blended_in(train, vit_file):
    tuned, blended = (train(f"blend{share}", "fine_tune", f"--model.blend={share}") for share in (0, 1))
    torch.testing.assert_close(blended, tuned | load_file(vit_file))


def test_a_classifier_is_held_near_the_class_names(build, tiny_clip):
    module = build("fine_tune", "erm", **{"model.text": {"enabled": True, "tower": tiny_clip[1], "hold": 7}})
    batch = torch.randn(2, 3, 32, 32), torch.tensor([0, 1]), torch.tensor([0, 1]), 0
    assert module.training_step(batch)["losses"]["hold"] == 0
    module.network.backbone.head.weight.data[0, 0] += 50
    step = module.training_step(batch)
    length = 64**0.5  # of features that come out of a layer norm
    assert step["losses"]["hold"] == pytest.approx(7 * (50 * length / 100) ** 2, rel=0.01)
    assert step["loss"].item() == pytest.approx(sum(step["losses"].values()))


def test_rates_fall_by_block_and_norms_and_embeddings_do_not_decay(build):
    module = build("fine_tune", optimizer={"lr": 1.0, "layer_decay": 0.5, "warmup_steps": 0})
    groups = module.configure_optimizers()["optimizer"].param_groups
    found = {p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    assert found.keys() == {*module.network.parameters()} and sum(len(g["params"]) for g in groups) == len(found)
    vit, style = module.network.backbone, module.network.style_head.vit
    assert found[vit.head.weight] == found[style.head.weight] == (10, 0.05)
    rates = [found[block.mlp.fc1.weight][0] for block in vit.blocks]
    assert rates == [0.5 ** (len(rates) - number) for number in range(len(rates))]
    assert found[style.blocks[-1].mlp.fc1.weight] == (0.5, 0.05)
    assert found[vit.patch_embed.proj.weight] == (rates[0] / 2, 0.05)
    assert {found[p][1] for p in (vit.pos_embed, vit.cls_token, vit.norm.weight, vit.blocks[0].attn.qkv.bias)} == {0}


@pytest.mark.parametrize("kind", [StyleRandomization, ContentRandomization])
def test_class_and_register_tokens_can_be_left_out(kind):
    tokens, partners = torch.randn(4, 6, 3 + 9, 1), torch.tensor([1, 2, 3, 0])
    torch.manual_seed(0)
    found = kind(skip=3).mix(tokens, partners)
    torch.manual_seed(0)
    torch.testing.assert_close(found[:, :, 3:], kind().mix(tokens[:, :, 3:], partners))
    assert torch.equal(found[:, :, :3], (tokens if kind is StyleRandomization else tokens[partners])[:, :, :3])


def test_the_setting_skips_the_models_own_prefix(build):
    network = build("fine_tune", **{"model.sr.tokens": "patches"}).network
    assert (network.sr.skip, network.cr.skip) == (1, 0)


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--data.size=40", "would crop 40 px to 32"),
        ("--data.augment.start_size=32", "one size only"),
        ("--model.lora.targets=query", "choose from proj; qkv; fc1; fc2"),
    ],
)
def test_mistakes_are_named(cli, tiny, vit, tmp_path, flag, named):
    outcome = cli("train", "-c", "lora", tiny, *vit, flag, "--out", tmp_path)
    assert outcome.status == 2 and named in outcome.err


@pytest.mark.parametrize("name", ["eva02_tiny_patch14_224", "test_vit", "beit_base_patch16_224"])
def test_every_target_of_lora_learns(name):
    size = 28 if "14" in name else 32
    backbone = timm.create_model(name, img_size=size, depth=1, num_classes=2).eval()
    images = torch.randn(2, 3, size, size)
    before = backbone(images)
    add_lora(backbone, LoraSettings(), size)
    torch.testing.assert_close(backbone(images), before)
    backbone(images).square().sum().backward()
    changes = {key: p.grad for key, p in backbone.named_parameters() if "lora_B" in key}
    assert any("qkv" in key for key in changes) and all(g is not None and g.any() for g in changes.values())


def test_a_target_that_lora_cannot_reach_is_refused():
    backbone = timm.create_model("test_vit", img_size=32)
    mlp = backbone.blocks[0].mlp
    mlp.forward = lambda x: mlp.fc2(x @ mlp.fc1.weight.T)
    with pytest.raises(UserError, match=r"blocks\.0\.mlp\.fc1 without calling"):
        add_lora(backbone, LoraSettings(), 32)
