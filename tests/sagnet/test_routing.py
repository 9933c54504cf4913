import pytest
import timm
import torch
from torch.utils.flop_counter import FlopCounterMode
from torch.utils.module_tracker import ModuleTracker

from sagnet_rp import SagNet
from sagnet_rp.errors import UserError
from sagnet_rp.loading.batches import size_due
from sagnet_rp.models.backbones import empty_backbone
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.module import TrainingModule

LABELS = torch.tensor([0, 1, 2, 0])


def module_for(config, name="test_resnet", **changes):
    settings = run_settings([config], changes)
    torch.manual_seed(0)
    backbone = timm.create_model(name, num_classes=3, zero_init_last=False)
    return TrainingModule(SagNet.from_settings(backbone, settings.model, 64, 0), settings)


def gradients(module, labels=LABELS):
    images = torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(1))
    module.backward(module.training_step((images, labels, labels, 0))["loss"])
    module.on_before_optimizer_step(None)
    network = module.network
    style_head = network.style_head.named_parameters("style_head") if network.style_head else ()
    return {name: parameter.grad for name, parameter in (*network.backbone.named_parameters(), *style_head)}


def changed(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize(
    "config", ["pacs/sagnet", "pacs/sagnet_rp", "pacs/sagnet_rp_binary", "pacs/sagnet_rp_paper", "pacs/no_sr"]
)
def test_each_loss_reaches_only_its_own_parameters(config):
    module = module_for(config)
    full = gradients(module)
    early = set(module.network.extractor.parameters())
    norms = {name for name, p in module.network.backbone.named_parameters() if p in early and p.ndim == 1}

    content_only = gradients(module_for(config, **{"model.adversary.weight": 0}))
    assert changed(content_only, full) == norms  # the style loss adds nothing; the adversary adds to these alone

    stronger = gradients(module_for(config, **{"model.adversary.weight": 0.2, "model.adversary.clip": None}))
    assert changed(full, stronger) == norms

    other_content_loss = gradients(module_for(config, **{"model.label_smoothing": 0.5}))
    assert changed(full, other_content_loss) == set(content_only)
    assert all(gradient.abs().sum() > 0 for name, gradient in full.items() if name.startswith("style_head"))


@pytest.fixture
def flops(monkeypatch):
    """Those of a config's first step, on four images of 64 px."""
    for method in ("__enter__", "__exit__"):  # the counter's breakdown by module cannot follow autograd.grad
        monkeypatch.setattr(ModuleTracker, method, lambda *args: None)

    def count(config, **changes):
        module = module_for(config, "resnet18", **changes)
        with FlopCounterMode(display=False) as counter:
            gradients(module)
        return counter.get_total_flops()

    return count


def test_no_unused_gradient_is_computed(flops):
    # ResNet-18's forward GMACs at 224 px. An entry is the convolutions that meet a part's input.
    extractor, extractor_entry, head, head_entry = 0.9915, 0.1180, 0.8221, 0.0642
    erm = 3 * (extractor + head) - extractor_entry
    style = 3 * head - head_entry
    adversary = head + extractor - extractor_entry
    assert flops("pacs/sagnet") / flops("pacs/erm") == pytest.approx((erm + style + adversary) / erm, abs=0.001)


def test_the_strong_recipe_takes_a_tenth_of_the_authors_arithmetic(flops):
    def of_a_run(config):
        settings = run_settings([config], {})
        data, steps, every = settings.data, settings.trainer.max_steps, settings.model.adversary.every
        whole, content = flops(config), flops(config, **{"model.adversary.weight": 0})
        costs = (size_due(data, n, steps) ** 2 * (content if n % every else whole) for n in range(steps))
        return data.per_domain * sum(costs)

    assert of_a_run("pacs/strong") / of_a_run("pacs/sagnet") == pytest.approx(0.10, abs=0.005)


def test_frozen_norm_keeps_its_statistics():
    module = module_for("pacs/sagnet", **{"model.freeze_norm": True})
    before = {name: value.clone() for name, value in module.network.named_buffers()}
    gradients(module.train())
    assert not changed(before, dict(module.network.named_buffers()))


def test_an_extractor_without_norm_layers_names_the_setting():
    network = SagNet(empty_backbone("alexnet", 3, 64), size=64)
    with pytest.raises(UserError, match=r"model\.adversary\.parameters all"):
        TrainingModule(network, TrainSettings())
    assert TrainingModule(network, run_settings([], {"model.adversary.parameters": "all"})).adversary.trained
