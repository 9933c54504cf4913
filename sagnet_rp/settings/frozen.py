"""What a frozen backbone cannot do. Such settings are refused by name, rather than ignored."""

from collections.abc import Sequence

from sagnet_rp.errors import UserError
from sagnet_rp.settings.loading import Tree, flatten, merge_all
from sagnet_rp.settings.names import has_strong_augment, parts_of, plain_name_of
from sagnet_rp.settings.pieces import Piece
from sagnet_rp.settings.slots import select
from sagnet_rp.settings.train import TrainSettings, is_within


def check_frozen(settings: TrainSettings) -> None:
    """Refuse the methods and add-ons that need a backbone that learns, or images that change from step to step."""
    model, augment = settings.model, settings.data.augment
    if model.tuning == "zero_shot" and not model.text.enabled:
        raise UserError("zero_shot needs a backbone with a text tower, such as clip or siglip2, and model.text.enabled")
    if model.tuning == "zero_shot" and parts_of(settings):
        raise UserError(f"zero_shot learns nothing, so it does not go with {plain_name_of(settings)}")
    if settings.data.classes and (model.tuning != "zero_shot" or settings.data.root or settings.data.name):
        raise UserError("data.classes is for a zero_shot run without data; a dataset brings its own classes")
    is_discriminant = model.probe.head == "discriminant" and model.starts_with_probe
    if is_discriminant and (model.text.enabled or (model.is_frozen and settings.takes_steps)):
        raise UserError("model.probe.head discriminant has a closed form: it takes no class names and no method")
    if not model.is_frozen:
        return

    advice = "Name the method erm, or the tuning lora, lp_ft or fine_tune"
    once = "each image's features are computed once, without augmentation. data.views gives a probe several views"
    inside = [name for name, layer in settings.layers.items() if {*layer.strides} != {"pooled"}]
    conflicts = {
        f"layers.{', '.join(inside)}: there are only the pooled features, so strides must be pooled": inside,
        f"model.adversary.weight: the adversary trains the backbone. {advice}": model.adversary.weight,
        f"model.sr.enabled: style randomization works inside the backbone. {advice}": model.sr.enabled,
        f"strong_augment: {once}": has_strong_augment(settings),
        f"data.augment.trivial: {once}": augment.trivial,
        f"data.augment.randconv: {once}": augment.randconv,
        f"data.augment.fourier: {once}": augment.fourier,
        f"data.augment.stylized: {once}": augment.stylized,
        "data.augment.start_size: features are computed at one size": augment.start_size,
        "adaptation: choose lora or full, or run `adapt` on the finished probe": settings.adaptation,
        "shape_bias: there are no steps to log it at; run `shape-bias` on the finished run": settings.shape_bias,
        "trainer.devices and trainer.nodes: a probe takes one device": settings.processes > 1,
    }
    for conflict, is_present in conflicts.items():
        if is_present:
            raise UserError(f"model.tuning {model.tuning} does not go with {conflict}")


def idle_settings(pieces: Sequence[Piece], flags: Tree, settings: TrainSettings) -> dict[str, str]:
    """Return the settings that the user gave for this run and that cannot act on it, each with the reason."""
    if not settings.model.is_frozen:
        return {}
    reasons = {"data.augment": "a frozen backbone sees each image once, without augmentation"}
    if settings.data.views == 1:
        for name in ("data.symmetry", "data.zoom"):
            reasons[name] = "a frozen backbone sees one view of each image, unless data.views asks for more"
    if not settings.takes_steps:
        reasons["optimizer"] = "the classifier is solved for, and takes no steps"

    own = [piece.tree for piece in select(pieces).changes if not piece.shipped and not piece.is_general]
    given = flatten(merge_all(TrainSettings, [*own, flags]))
    resolved = flatten(settings.tree())
    asked = [name for name in given if resolved.get(name) not in (0, None, "none", [1, 1])]  # what is off stays off
    return {name: reason for name in asked for group, reason in reasons.items() if is_within(name, [group])}


def refuse_idle(idle_by_run: Sequence[dict[str, str]]) -> None:
    """Refuse a setting that acts on none of these runs."""
    for name, reason in idle_by_run[0].items() if idle_by_run else ():
        if all(name in idle for idle in idle_by_run):
            raise UserError(f"{name} would do nothing: {reason}. Leave it out, or name the tuning lora or fine_tune")
