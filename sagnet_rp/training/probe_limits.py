"""What a frozen backbone cannot do, refused by name. Imports no torch."""

from sagnet_rp.errors import UserError
from sagnet_rp.settings.train import TrainSettings


def check_probe(settings: TrainSettings) -> None:
    model, augment = settings.model, settings.data.augment
    if model.tuning != "probe":
        return
    overlay = "The overlay `probe` turns it off"
    views = "needs further views of each picture, such as --model.probe.views 2"
    others = "mixes pictures, and a probe's cached features never depend on another picture"
    inside = [name for name, layer in settings.layers.items() if {*layer.strides} != {"pooled"}]
    conflicts = {
        f"layers.{', '.join(inside)}: there are only the pooled features, so strides must be pooled": inside,
        f"model.adversary.weight: the adversary trains the backbone. {overlay}": model.adversary.weight,
        f"model.sr.enabled: style randomization {views}. {overlay}": model.sr.enabled and not model.probe.views,
        f"data.augment.trivial {views}": augment.trivial and not model.probe.views,
        f"data.augment.randconv {views}": augment.randconv and not model.probe.views,
        f"data.augment.fourier {others}": augment.fourier,
        f"data.augment.stylized {others}": augment.stylized,
        "data.augment.start_size: features are computed at one size": augment.start_size,
        "adaptation: choose lora or full, or run `adapt` on the finished probe": settings.adaptation,
        "shape_bias: there are no steps to log it at; run `shape-bias` on the finished run": settings.shape_bias,
        "trainer.devices and trainer.nodes: a probe takes one device": settings.trainer.devices * settings.trainer.nodes
        > 1,
    }
    for conflict, present in conflicts.items():
        if present:
            raise UserError(f"model.tuning probe does not go with {conflict}")
