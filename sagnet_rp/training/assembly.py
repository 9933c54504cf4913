"""The network that a run starts from."""

from sagnet_rp.data.dataset import Dataset
from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.data.splits import Split
from sagnet_rp.models.backbones import start_backbone
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings


def assemble(settings: TrainSettings, dataset: Dataset, split: Split) -> tuple[SagNet, Classifier]:
    """The network that trains, and the plain model that shares its weights."""
    data = settings.data
    start = start_backbone(settings.model, len(dataset.classes), data.size)
    network = SagNet.from_settings(start.backbone, settings.model, data.size, settings.seed)
    config = start.backbone.pretrained_cfg
    preprocessing = Preprocessing(data.size, data.eval_crop, tuple(config["mean"]), tuple(config["std"]))
    return network, Classifier(
        settings.model.backbone, start.backbone, dataset.classes, preprocessing, start.imagenet_head
    )
