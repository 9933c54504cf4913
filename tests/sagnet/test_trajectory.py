"""The Lightning module against the authors' algorithm, written out with three SGD optimizers in float64."""

import copy
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from pytorch_lightning import Trainer
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from sagnet_rp import SagNet
from sagnet_rp.runs.config import run_settings
from sagnet_rp.training.module import TrainingModule

STEPS, LR, DECAY, WEIGHT = 3, 0.05, 0.01, 0.5


def backbone():
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3, zero_init_last=False).double()


def batch(number):
    generator = torch.Generator().manual_seed(number)
    images = torch.randn(6, 3, 48, 48, generator=generator).double() * torch.arange(1, 7)[:, None, None, None]
    return images, torch.randint(3, (6,), generator=generator), torch.arange(6) // 3, number


def ours(clip, accumulate=1, processes=1, rank=0, parameters="norm"):
    adversary = {"weight": WEIGHT, "clip": clip, "parameters": parameters}
    changes = {"optimizer": {"lr": LR, "weight_decay": DECAY}, "model.adversary": adversary, "trainer.max_steps": STEPS}
    module = TrainingModule(SagNet(backbone(), size=48), run_settings([], changes))
    batches = [batch(number) for number in range(rank, STEPS * accumulate * processes, processes)]
    Trainer(
        accelerator="cpu",
        devices=processes,
        strategy="ddp" if processes > 1 else "auto",
        precision="64-true",
        max_steps=STEPS,
        accumulate_grad_batches=accumulate,
        use_distributed_sampler=False,
        barebones=True,
    ).fit(module, DataLoader(batches, batch_size=None))
    network = module.network
    return flat([*network.backbone.parameters(), *network.style_head.parameters()]), module.adversary.clipped_share


def flat(parameters):
    return torch.cat([parameter.detach().flatten() for parameter in parameters])


def statistics(z):
    return z.mean((2, 3), keepdim=True), (z.var((2, 3), keepdim=True) + 1e-5).sqrt()


def oracle(clip, batches_a_step=1, parameters="norm"):
    net = backbone()
    front = nn.Sequential(net.conv1, net.bn1, net.act1, net.maxpool, net.layer1, net.layer2)
    content = nn.Sequential(net.layer3, net.layer4, net.global_pool, net.fc)
    style = copy.deepcopy(content)
    norms = [p for m in front.modules() if isinstance(m, nn.BatchNorm2d) for p in m.parameters()]
    groups = [[*net.parameters()], [*style.parameters()], norms if parameters == "norm" else [*front.parameters()]]
    optimizers = [torch.optim.SGD(group, LR, momentum=0.9, weight_decay=DECAY) for group in groups]

    for step in range(STEPS):
        totals = [[torch.zeros_like(p) for p in group] for group in groups]
        for number in range(step * batches_a_step, (step + 1) * batches_a_step):
            images, labels, *_ = batch(number)
            torch.manual_seed(int(np.random.SeedSequence([0, 3, number]).generate_state(1)[0]))
            partners, alpha, donors = torch.randperm(6), torch.rand(6, 1, 1, 1, dtype=torch.float64), torch.randperm(6)
            z = front(images)
            mean, std = statistics(z)
            normal = (z - mean) / std
            blended = normal * (alpha * std + (1 - alpha) * std[partners]) + alpha * mean + (1 - alpha) * mean[partners]
            style_logits = style(normal[donors].detach() * std + mean)
            losses = [
                cross_entropy(content(blended), labels),
                cross_entropy(style_logits, labels),
                WEIGHT * cross_entropy(style_logits, torch.full_like(style_logits, 1 / 3)),
            ]
            for loss, group, sums in zip(losses, groups, totals, strict=True):
                for total, gradient in zip(sums, torch.autograd.grad(loss, group, retain_graph=True), strict=True):
                    total += gradient / batches_a_step

        start = {p: p.detach().clone() for group in groups for p in group}
        moves = {p: torch.zeros_like(p) for p in start}
        for optimizer, group, sums in zip(optimizers, groups, totals, strict=True):
            for p, total in zip(group, sums, strict=True):
                p.grad = total
            if clip and optimizer is optimizers[2]:
                nn.utils.clip_grad_norm_(group, clip)
            optimizer.param_groups[0]["lr"] = LR * (1 + math.cos(math.pi * step / STEPS)) / 2
            optimizer.step()
            for p in group:  # each optimizer starts from the same weights
                moves[p] += p.data - start[p]
                p.data.copy_(start[p])
        for p, move in moves.items():
            p.data += move
    return flat([*net.parameters(), *style.parameters()])


@pytest.mark.parametrize(
    ("clip", "accumulate", "parameters", "clipped_share"),
    [(0.002, 1, "norm", 1), (0.002, 2, "norm", 1), (100, 1, "norm", 0), (None, 1, "all", 0)],
)
def test_trajectory_equals_three_optimizers(clip, accumulate, parameters, clipped_share):
    weights, share = ours(clip, accumulate, parameters=parameters)
    torch.testing.assert_close(weights, oracle(clip, accumulate, parameters), rtol=0, atol=1e-10)
    assert share == clipped_share


def test_the_oracle_notices_the_clip():
    assert (oracle(0.002) - oracle(None)).abs().max() > 1e-5


def test_trajectory_under_two_process_ddp(tmp_path, free_port):
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port, "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, __file__, tmp_path], env=environment, cwd=tmp_path, check=True, timeout=600)
    torch.testing.assert_close(torch.load(tmp_path / "0.pt"), oracle(0.002, 4), rtol=0, atol=1e-10)


if __name__ == "__main__":
    rank = int(os.environ.get("LOCAL_RANK", 0))
    torch.save(ours(0.002, accumulate=2, processes=2, rank=rank)[0], f"{sys.argv[1]}/{rank}.pt")
