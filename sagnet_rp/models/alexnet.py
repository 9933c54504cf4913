"""torchvision's AlexNet, with the part of timm's interface that we use."""

from typing import Any, ClassVar

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision import models

WEIGHTS = models.AlexNet_Weights.IMAGENET1K_V1


class AlexNet(models.AlexNet):
    pretrained_cfg: ClassVar[dict[str, Any]] = {
        "mean": IMAGENET_DEFAULT_MEAN,
        "std": IMAGENET_DEFAULT_STD,
        "first_conv": "features.0",
        "classifier": "classifier.6",
        "tag": "IMAGENET1K_V1",
    }
    feature_info: ClassVar[list[dict[str, Any]]] = [
        {"module": "features.1", "reduction": 4, "num_chs": 64},
        {"module": "features.4", "reduction": 8, "num_chs": 192},
        {"module": "features.11", "reduction": 16, "num_chs": 256},
    ]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.features(images)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return (self.classifier[:-1] if pre_logits else self.classifier)(self.avgpool(features).flatten(1))

    def get_classifier(self) -> nn.Module:
        return self.classifier[-1]

    def reset_classifier(self, num_classes: int) -> None:
        self.classifier[-1] = nn.Linear(self.classifier[-1].in_features, num_classes)
