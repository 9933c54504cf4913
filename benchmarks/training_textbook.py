"""SagNet as one first writes it: float32, Pillow transforms, three optimizers and three full backward passes."""

import copy
import os
from collections.abc import Callable, Iterator
from itertools import repeat
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.models import resnet18

from sagnet_rp.cli.main import keep_freed_memory

TRANSFORM = transforms.Compose(
    [
        transforms.RandomResizedCrop(224, scale=(0.5, 1)),
        transforms.ColorJitter(0.4, 0.4, 0.4, 0.4),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def textbook(pause: Callable[[], None], sources: list[Path], device: torch.device, allocator: bool) -> None:
    """Steps on 32 images of each source."""
    if allocator:
        keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    net = resnet18(num_classes=7).to(device)
    extractor = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1, net.layer2)
    content_head = nn.Sequential(net.layer3, net.layer4, net.avgpool, nn.Flatten(), nn.Dropout(0.5), net.fc)
    style_head = copy.deepcopy(content_head)
    norms = [p for module in extractor.modules() if isinstance(module, nn.BatchNorm2d) for p in module.parameters()]
    trained = [[*extractor.parameters(), *content_head.parameters()], [*style_head.parameters()], norms]
    optimizers = [torch.optim.SGD(parameters, 0.004, 0.9, weight_decay=1e-4) for parameters in trained]

    for parts in zip(*(_batches(source, device) for source in sources), strict=True):
        images, labels = (torch.cat(part).to(device) for part in zip(*parts, strict=True))
        features = extractor(images)
        content_logits, style_logits = content_head(_sr(features)), style_head(_cr(features))
        losses = [cross_entropy(content_logits, labels), cross_entropy(style_logits, labels)]
        losses.append(-0.1 * style_logits.log_softmax(1).mean())
        gradients = []
        for loss, parameters in zip(losses, trained, strict=True):
            for optimizer in optimizers:
                optimizer.zero_grad()
            loss.backward(retain_graph=loss is not losses[-1])
            gradients.append([parameter.grad for parameter in parameters])
        for optimizer, parameters, own in zip(optimizers, trained, gradients, strict=True):
            for parameter, gradient in zip(parameters, own, strict=True):
                parameter.grad = gradient
            if parameters is norms:
                nn.utils.clip_grad_norm_(norms, 0.1)
            optimizer.step()
        del features, content_logits, style_logits, losses, loss  # the retained graph must not last into the next step
        pause()


def _batches(folder: Path, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Workers decode ahead of a GPU. On a CPU they would only take the cores that the network needs."""
    workers = min(4, os.cpu_count() or 1) if device.type == "cuda" else 0
    loader = DataLoader(
        ImageFolder(folder, TRANSFORM),
        batch_size=32,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,  # spawned, as this process is, each would import torch
    )
    for epoch in repeat(loader):
        yield from epoch


def _moments(features: Tensor) -> tuple[Tensor, Tensor]:
    return features.mean((2, 3), keepdim=True), (features.var((2, 3), keepdim=True) + 1e-5).sqrt()


def _sr(features: Tensor) -> Tensor:
    mean, std = _moments(features)
    partners = torch.randperm(len(features), device=features.device)
    alpha = torch.rand(len(features), 1, 1, 1, device=features.device)
    new_mean, new_std = (alpha * moment + (1 - alpha) * moment[partners] for moment in (mean, std))
    return (features - mean) / std * new_std + new_mean


def _cr(features: Tensor) -> Tensor:
    mean, std = _moments(features)
    partners = torch.randperm(len(features), device=features.device)
    return ((features - mean) / std)[partners].detach() * std + mean
