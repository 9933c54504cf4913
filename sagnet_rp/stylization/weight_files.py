"""Reading and writing weight files: the public flat state dicts, and our decoders, which record their encoder."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from sagnet_rp.errors import UserError
from sagnet_rp.files.tensors import save_tensors
from sagnet_rp.formats import FORMAT, check_format
from sagnet_rp.models.weights import Weights

KINDS = {
    "0.weight": "a VGG encoder",
    "1.weight": "an AdaIN or EFDM decoder",
    "adaattn_3.f.weight": "an AdaAttN model from train-decoder",
    "objective.network.1.weight": "the checkpoint of a train-decoder run, whose decoder is decoder.pth",
    "f.weight": "AdaAttN's latest_net_adaattn_3.pth",
    "merge_conv.weight": "AdaAttN's latest_net_transformer.pth",
    "decoder_layer_1.1.weight": "AdaAttN's latest_net_decoder.pth",
    "decoder.1.weight": "the decoder of AdaAttN's video model",
    "features.2.weight": "torchvision's VGG",
    "features.3.weight": "torchvision's AlexNet",
    "Conv2d_1a_3x3.conv.weight": "an Inception network",
    "lin0.model.1.weight": "LPIPS's linear layers",
}
"""A key that gives each kind of file away."""


@dataclass(frozen=True)
class WeightFile:
    """The tensors of one file and, if `train-decoder` wrote it, the method and the encoder it was trained for."""

    path: Path
    state: dict[str, Tensor]
    method: str | None = None
    encoder: str | None = None

    @classmethod
    def read(cls, path: Path) -> "WeightFile":
        stored = Weights.read(path)
        if "format" not in stored.notes:
            return cls(path, stored.state)
        check_format(stored.notes["format"], path)
        return cls(path, stored.state, stored.notes.get("method"), stored.notes.get("encoder"))

    def load_into(self, module: nn.Module, wanted: str) -> None:
        """Load strictly. `wanted` names the module in the error, which also says what the file looks like."""
        if fault := _first_difference(self.state, module.state_dict()):
            kind = next((kind for key, kind in KINDS.items() if key in self.state), wanted)
            guess = "" if kind == wanted else f" It looks like {kind}."
            raise UserError(f"{self.path} cannot be loaded as {wanted}: {fault}.{guess}")
        module.load_state_dict(self.state, strict=True)

    def load_trunk_into(self, module: nn.Module, wanted: str) -> None:
        """Like `load_into`, but the file may also hold heads, and may lack batch norm's counters."""
        ours = module.state_dict()
        state = {key: value for key, value in ours.items() if key.endswith("num_batches_tracked")} | self.state
        heads = ("classifier.", "fc", "AuxLogits")
        trunk = {key: value for key, value in state.items() if not key.startswith(heads)}
        WeightFile(self.path, trunk).load_into(module, wanted)

    def write(self) -> None:
        state = {key: value.detach().cpu().contiguous() for key, value in self.state.items()}
        save_tensors({"format": FORMAT, "method": self.method, "encoder": self.encoder, "state": state}, self.path)


def _first_difference(found: dict[str, Tensor], expected: dict[str, Tensor]) -> str | None:
    for key, tensor in expected.items():
        if key not in found:
            return f"it has no {key}"
        if found[key].shape != tensor.shape:
            return f"its {key} is {list(found[key].shape)}, not {list(tensor.shape)}"
        if not found[key].isfinite().all():
            return f"its {key} is not finite"
    extra = next((key for key in found if key not in expected), None)
    return None if extra is None else f"it also holds {extra}"
