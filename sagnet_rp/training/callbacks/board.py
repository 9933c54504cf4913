"""What training shows in TensorBoard."""

from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from torchvision.utils import make_grid

from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.training.callbacks.steps import StepCallback

SHOWN = 8  # images from each source


class TrainingBoard(StepCallback):
    """Losses and accuracy by source, read from the device only when due; and the first augmented batch."""

    def __init__(self, sources: Sequence[str], preprocessing: Preprocessing | None, every: int) -> None:
        self.sources, self.preprocessing, self.every = sources, preprocessing, every

    def after_step(self, trainer: Trainer, module: Any, outputs: Any, batch: Any) -> None:
        logger = trainer.logger
        assert isinstance(logger, TensorBoardLogger)
        if self.step == 1 and self.preprocessing:
            rows = batch.images.unflatten(0, (len(self.sources), -1))[:, :SHOWN].float().cpu()
            mean, std = torch.tensor([self.preprocessing.mean, self.preprocessing.std])[..., None, None]
            sheet = make_grid((rows.flatten(0, 1) * std + mean).clamp(0, 1), nrow=rows.shape[1])
            logger.experiment.add_image("augmented_batch", sheet, self.step)
        if self.is_due(trainer, self.every):
            logged = {f"loss/{name}": float(loss) for name, loss in outputs["losses"].items()}
            if outputs["correct"] is not None:
                shares = outputs["correct"].view(len(self.sources), -1).float().mean(1).tolist()
                logged |= {f"train_accuracy/{name}": share for name, share in zip(self.sources, shares, strict=True)}
            logged["learning_rate"] = trainer.optimizers[0].param_groups[0]["lr"]
            if module.adversary:
                logged["adversary/clipped_share"] = module.adversary.clipped_share
            logger.log_metrics(logged, self.step)
