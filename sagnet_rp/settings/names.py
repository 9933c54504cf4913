"""What a run is called. A name that is made of shipped methods and add-ons always says what the settings do."""

import re

from sagnet_rp.errors import UserError
from sagnet_rp.settings.train import TrainSettings

METHODS = {"erm", "sagnet", "sagnet_rp", "no_sr", "no_adversary", "mixstyle", "efdmix", "dsu", "cdann", "coral", "dann"}
METHODS |= {"fact", "fishr", "groupdro", "irm", "miro", "mixup", "mldg", "sagm", "mmd", "rsc", "sd", "vrex"}
ADDONS = {"sam", "swad", "fourier", "randconv", "trivial_augment", "strong_augment", "stylized", "stylized_rp"}


def parts_of(settings: TrainSettings) -> list[str]:
    """The methods and add-ons that these settings add to ERM."""
    model, augment, algorithm = settings.model, settings.data.augment, settings.algorithm.class_name
    sr, adversary = model.sr.enabled, model.adversary.weight > 0
    sagnet = "sagnet" if sr and adversary else "no_adversary" if sr else "no_sr"
    if (sr and model.sr.rp) or (adversary and model.cr.enabled and model.cr.rp):
        sagnet += "_rp"
    parts: dict[str, object] = {sagnet: sr or adversary, re.split("[.:]", algorithm)[-1]: algorithm != "erm"}
    for name, layer in settings.layers.items():
        package, _, kind = layer.class_name.rpartition(".")
        parts[kind.lower() if package.startswith("sagnet_rp.") else name] = True
    addons = {
        "sam": settings.optimizer.sam,
        "swad": settings.average.kind == "swad",
        "strong_augment": augment.solarize and augment.invert and augment.posterize,
        "stylized_rp" if augment.stylizer.rp else "stylized": augment.stylized,
        "fourier": augment.fourier,
        "trivial_augment": augment.trivial,
        "randconv": augment.randconv,
    }
    return [name for group in (parts, addons) for name, present in group.items() if present]


def plain_name_of(settings: TrainSettings) -> str:
    if settings.model.tuning == "zero_shot" and not parts_of(settings):
        return "zero_shot"
    parts = parts_of(settings)
    return "+".join(["erm", *parts] if ADDONS.issuperset(parts) else parts)


def is_shipped(name: str) -> bool:
    return {*name.split("+")} <= METHODS | ADDONS


def is_true(name: str, settings: TrainSettings) -> bool:
    """A name of the user's own claims nothing. A grid's runs share the name of the settings that it varies."""
    if settings.model.tuning == "zero_shot" and is_shipped(name):
        return False
    return not is_shipped(name) or bool(settings.sweep.grid) or {*name.split("+")} - {"erm"} == {*parts_of(settings)}


def check_probe(settings: TrainSettings) -> None:
    """What a frozen backbone cannot do is refused by name."""
    model, augment = settings.model, settings.data.augment
    if model.tuning == "zero_shot" and not model.text.enabled:
        raise UserError("zero_shot needs a backbone with a text tower, such as clip or siglip2, and model.text.enabled")
    if model.tuning == "zero_shot" and parts_of(settings):
        raise UserError(f"zero_shot learns nothing, so it does not go with {plain_name_of(settings)}")
    if settings.data.classes and (model.tuning != "zero_shot" or settings.data.root or settings.data.name):
        raise UserError("data.classes is for a zero_shot run without data; a dataset brings its own classes")
    if not model.is_frozen:
        return
    advice = "Name the method erm, or the tuning lora, lp_ft or fine_tune"
    views = "needs further views of each image, such as --model.probe.views 2"
    others = "mixes images, and a probe's cached features never depend on another image"
    inside = [name for name, layer in settings.layers.items() if {*layer.strides} != {"pooled"}]
    conflicts = {
        f"layers.{', '.join(inside)}: there are only the pooled features, so strides must be pooled": inside,
        f"model.adversary.weight: the adversary trains the backbone. {advice}": model.adversary.weight,
        f"model.sr.enabled: style randomization {views}. {advice}": model.sr.enabled and not model.probe.views,
        f"data.augment.trivial {views}": augment.trivial and not model.probe.views,
        f"data.augment.randconv {views}": augment.randconv and not model.probe.views,
        f"data.augment.fourier {others}": augment.fourier,
        f"data.augment.stylized {others}": augment.stylized,
        "data.augment.start_size: features are computed at one size": augment.start_size,
        "adaptation: choose lora or full, or run `adapt` on the finished probe": settings.adaptation,
        "shape_bias: there are no steps to log it at; run `shape-bias` on the finished run": settings.shape_bias,
        "trainer.devices and trainer.nodes: a probe takes one device": settings.processes > 1,
    }
    for conflict, present in conflicts.items():
        if present:
            raise UserError(f"model.tuning {model.tuning} does not go with {conflict}")
