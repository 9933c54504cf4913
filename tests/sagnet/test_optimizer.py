import pytest
import timm
import torch

from sagnet_rp import SagNet
from sagnet_rp.runs.config import run_settings
from sagnet_rp.training.module import TrainingModule


def first_step(configs, backbone, factor):
    """How far each parameter moves under a gradient of ones, and the optimizer."""
    settings = run_settings(configs, {"optimizer.classifier_lr_factor": factor})
    torch.manual_seed(0)
    network = SagNet.from_settings(timm.create_model(backbone, num_classes=3), settings.model, 64, 0).double()
    optimizer = TrainingModule(network, settings).configure_optimizers()["optimizer"]
    named = dict(network.backbone.named_parameters())
    named |= dict(network.style_head.named_parameters("style")) if network.style_head else {}
    before = {name: parameter.detach().clone() for name, parameter in named.items()}
    for parameter in named.values():
        parameter.data = parameter.data.contiguous()
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    return {name: parameter.detach() - before[name] for name, parameter in named.items()}, optimizer


@pytest.mark.parametrize(
    ("configs", "backbone", "classifiers"),
    [
        (["pacs/erm", "a1"], "test_resnet", ["fc"]),
        (["pacs/sagnet", "a1"], "test_resnet", ["fc", "style.fc"]),
        (["pacs/sagnet"], "test_resnet", ["fc", "style.fc"]),
        (["pacs/erm"], "deit_tiny_distilled_patch16_224", ["head", "head_dist"]),
    ],
)
def test_the_factor_speeds_up_the_classifiers_alone(configs, backbone, classifiers):
    plain, faster = (first_step(configs, backbone, factor)[0] for factor in (1, 10))
    for name, moved in plain.items():
        assert moved.abs().min() > 0
        factor = 10 if name.rpartition(".")[0] in classifiers else 1
        torch.testing.assert_close(faster[name], factor * moved, rtol=1e-6, atol=0)


@pytest.mark.parametrize(("configs", "groups"), [(["pacs/sagnet"], 2), (["pacs/sagnet", "a1"], 1)])
def test_without_a_factor_the_groups_are_those_of_format_1_checkpoints(configs, groups):
    assert len(first_step(configs, "test_resnet", 1)[1].param_groups) == groups
