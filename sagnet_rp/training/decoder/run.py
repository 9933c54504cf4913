"""The folder of a `train-decoder` run: what is saved there, and when it may be resumed."""

import hashlib
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from sagnet_rp.data.style_crops import CropBatches
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tables import write_json
from sagnet_rp.files.tensors import load_tensors
from sagnet_rp.formats import FORMAT, check_format
from sagnet_rp.settings.decoder import DecoderSettings
from sagnet_rp.settings.merging import flatten
from sagnet_rp.stylization.weight_files import WeightFile
from sagnet_rp.stylization.weights import DECODER, RECIPE
from sagnet_rp.training.guard import differences, refuse_changes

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
            "image_sizes": _sizes_digest([*batches.contents.paths, *batches.styles.paths]),
        }

    def open(self) -> int:
        """Claim the folder, and give the step at which training starts."""
        step = 0
        if self.checkpoint.exists():
            saved = load_tensors(self.checkpoint)
            if not isinstance(saved, dict) or "recipe" not in saved:
                raise UserError(f"{self.checkpoint} was not written by train-decoder. Choose another --out")
            step = saved["global_step"]
            self._check_same_recipe(saved["recipe"], step)
            notice(f"{self.folder} has {step} of {self.settings.steps} steps done")
            self._write_decoder(saved["state_dict"])  # the run may have been killed between the two files
        elif self.decoder.exists():
            raise UserError(f"{self.decoder} exists, with no checkpoint to resume from. Choose another --out")
        if step < self.settings.steps:
            write_json(self.folder / RECIPE, self.recipe)
        return step

    def _check_same_recipe(self, saved: dict[str, Any], step: int) -> None:
        """A setting that an earlier release lacked had its default, and what that did not record is not compared."""
        check_format(saved.get("format"), self.checkpoint)
        schedule_follows_length = self.settings.adam.cooldown_share or self.settings.loss.reconstruct_share
        free = FREE_TO_CHANGE if schedule_follows_length else FREE_TO_CHANGE | {"steps"}
        given = flatten(self.recipe)
        stored = given | flatten(DecoderSettings().model_dump(mode="json")) | flatten(saved)
        changes = differences(*({key: side[key] for key in side if key not in free} for side in (stored, given)))
        advice = "Resume with the same recipe, or choose another --out and start from its decoder with --init"
        refuse_changes(self.folder, changes, step >= saved["steps"], advice)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.save_is_due:
            trainer.save_checkpoint(self.checkpoint)  # first, as it is refused if the weights are not finite
            self._write_decoder(module.state_dict())

    def _write_decoder(self, module_state: dict[str, Any]) -> None:
        state = {key.removeprefix(NETWORK): value for key, value in module_state.items() if key.startswith(NETWORK)}
        WeightFile(self.decoder, state, self.settings.method, self.encoder).write()

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["recipe"] = self.recipe


def _sizes_digest(paths: list[Path]) -> str:
    """It notices a replaced picture, and survives a copy to another machine."""
    sizes = [path.stat().st_size if path.exists() else 0 for path in paths]
    return hashlib.sha256(repr(sizes).encode()).hexdigest()[:12]
