"""What a run is called. A name that is made of shipped methods and add-ons always says what the settings do."""

import re

from sagnet_rp.settings.model import ModelSettings
from sagnet_rp.settings.train import TrainSettings

METHODS = {"erm", "sagnet", "sagnet_rp", "no_sr", "no_adversary", "mixstyle", "efdmix", "dsu", "cdann", "coral", "dann"}
METHODS |= {"fact", "fishr", "groupdro", "irm", "miro", "mixup", "mldg", "sagm", "mmd", "rsc", "sd", "vrex"}
METHODS |= {"cdan", "mme", "fish", "eqrm"}
ADDONS = {"sam", "swad", "fourier", "randconv", "trivial_augment", "strong_augment", "stylized", "stylized_rp"}


def parts_of(settings: TrainSettings) -> list[str]:
    """Return the methods and add-ons that these settings add to ERM."""
    parts = [_sagnet_variant(settings.model)]
    if settings.algorithm.class_name != "erm":
        parts.append(re.split("[.:]", settings.algorithm.class_name)[-1])
    for name, layer in settings.layers.items():
        package, _, kind = layer.class_name.rpartition(".")
        parts.append(kind.lower() if package.startswith("sagnet_rp.") else name)

    augment = settings.data.augment
    addons = {
        "sam": settings.optimizer.sam,
        "swad": settings.average.kind == "swad",
        "strong_augment": has_strong_augment(settings),
        "stylized_rp" if augment.stylizer.rp else "stylized": augment.stylized,
        "fourier": augment.fourier,
        "trivial_augment": augment.trivial,
        "randconv": augment.randconv,
    }
    parts += [name for name, is_on in addons.items() if is_on]
    return [part for part in dict.fromkeys(parts) if part]


def has_strong_augment(settings: TrainSettings) -> bool:
    augment = settings.data.augment
    return bool(augment.solarize and augment.invert and augment.posterize)


def plain_name_of(settings: TrainSettings) -> str:
    """Return the name that is made of shipped methods and add-ons alone."""
    parts = parts_of(settings)
    if settings.model.tuning == "zero_shot" and not parts:
        return "zero_shot"
    return "+".join(["erm", *parts] if ADDONS.issuperset(parts) else parts)


def is_shipped(name: str) -> bool:
    return set(name.split("+")) <= METHODS | ADDONS


def describes(name: str, settings: TrainSettings) -> bool:
    """Whether a run with these settings may have this name. A name of the user's own claims nothing."""
    if not is_shipped(name):
        return True
    if settings.model.tuning == "zero_shot":
        return False
    if settings.sweep.grid:  # a grid's runs share the name of the settings that it varies
        return True
    return set(name.split("+")) - {"erm"} == set(parts_of(settings))


def _sagnet_variant(model: ModelSettings) -> str:
    """Return the name of the parts of SagNet that are on, which is blank if none is."""
    has_sr, has_adversary = model.sr.enabled, model.adversary.weight > 0
    if has_sr and has_adversary:
        name = "sagnet"
    elif has_sr:
        name = "no_adversary"
    elif has_adversary:
        name = "no_sr"
    else:
        return ""
    has_rp = (has_sr and model.sr.rp) or (has_adversary and model.cr.enabled and model.cr.rp)
    return f"{name}_rp" if has_rp else name
