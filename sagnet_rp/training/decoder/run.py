"""The folder of a `train-decoder` run: what is saved there, and when it may be resumed."""

import json
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from sagnet_rp.data.style_crops import CropBatches
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tables import write_json
from sagnet_rp.files.tensors import load_tensors
from sagnet_rp.settings.decoder import DecoderSettings
from sagnet_rp.stylization.weight_files import WeightFile
from sagnet_rp.stylization.weights import DECODER, RECIPE

FORMAT = 1
NETWORK = "objective.network."
FREE_TO_CHANGE = {"save_every", "workers", "device", "precision"}


class DecoderRun(Callback):
    """Writes `recipe.json`, and `decoder.pth` and `last.ckpt` whenever they are due."""

    def __init__(self, folder: Path, settings: DecoderSettings, encoder: str, batches: CropBatches) -> None:
        self.folder, self.settings, self.encoder = folder, settings, encoder
        self.decoder, self.checkpoint = folder / DECODER, folder / "last.ckpt"
        self.recipe = {
            "format": FORMAT,
            **settings.model_dump(mode="json"),
            "encoder": encoder,
            "content_images": len(batches.contents.paths),
            "style_images": len(batches.styles.paths),
        }

    def open(self) -> int:
        """Claim the folder, and give the step at which training starts."""
        step = 0
        if self.checkpoint.exists():
            saved = load_tensors(self.checkpoint)
            self._check_same_recipe(saved.get("recipe", {}))
            step = saved["global_step"]
            notice(f"{self.folder} has {step} of {self.settings.steps} steps done")
            self._write_decoder(saved["state_dict"])  # the run may have been killed between the two files
        elif self.decoder.exists():
            raise UserError(f"{self.decoder} exists, with no checkpoint to resume from. Choose another --out")
        if step < self.settings.steps:
            write_json(self.folder / RECIPE, self.recipe)
        return step

    def _check_same_recipe(self, saved: dict[str, Any]) -> None:
        schedule_follows_length = self.settings.adam.cooldown_share or self.settings.loss.reconstruct_share
        free = FREE_TO_CHANGE if schedule_follows_length else FREE_TO_CHANGE | {"steps"}
        for key, value in self.recipe.items():
            if key not in free and saved.get(key) != value:
                raise UserError(
                    f"{self.checkpoint} has {key} = {json.dumps(saved.get(key))}, not {json.dumps(value)}. "
                    "Resume with the same recipe, or choose another --out and start from its decoder with --init"
                )

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.save_is_due:
            trainer.save_checkpoint(self.checkpoint)  # first, as it is refused if the weights are not finite
            self._write_decoder(module.state_dict())

    def _write_decoder(self, module_state: dict[str, Any]) -> None:
        state = {key.removeprefix(NETWORK): value for key, value in module_state.items() if key.startswith(NETWORK)}
        WeightFile(self.decoder, state, self.settings.method, self.encoder).write()

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["recipe"] = self.recipe
