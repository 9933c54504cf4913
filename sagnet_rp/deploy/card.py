"""What an export says of itself: `config.json` for programs, and the model card for people."""

import json
from pathlib import Path

import torch

from sagnet_rp.deploy.auditing import in_precision
from sagnet_rp.deploy.run_data import calibration_of
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.pages import render
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.progress import notice
from sagnet_rp.files.text import markdown_text
from sagnet_rp.models.backbones import size_arguments
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.certificates import outlook, read_certificate
from sagnet_rp.runs.result import RunResult, read_result
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.loading import Tree
from sagnet_rp.sites.certificate import Certificate
from sagnet_rp.sites.wording import class_table, notes_on, promises_in_words

CONFIG, CARD = "config.json", "README.md"
PRIVATE = {"audit", "must_find", "site_id"}
"""The parts of a certificate that are about single images."""


def timm_config(model: Classifier) -> Tree:
    """Return the `config.json` from which timm builds a model and its transform."""
    preprocessing = model.preprocessing
    original = model.backbone.pretrained_cfg
    return {
        "sagnet_rp_format": FORMAT,
        "architecture": model.name.partition(".")[0],
        "num_classes": len(model.classes),
        "label_names": model.classes,
        "value_range": preprocessing.value_range,
        "view_count": preprocessing.view_count,
        "symmetry": preprocessing.symmetry,
        "zoom": preprocessing.zoom,
        "view_matrices": preprocessing.view_matrices,
        "model_args": size_arguments(model.name, preprocessing.size),
        "pretrained_cfg": {
            "input_size": [3, preprocessing.size, preprocessing.size],
            "interpolation": preprocessing.interpolation,
            "crop_pct": preprocessing.crop or 1.0,
            "crop_mode": "center" if preprocessing.crop else "squash",
            "mean": preprocessing.mean,
            "std": preprocessing.std,
            **{key: original[key] for key in ("first_conv", "classifier", "fixed_input_size") if key in original},
        },
    }


def descriptions(folder: RunFolder, measured: Tree) -> dict[str, bytes]:
    """Return the config and the card by their files' names. `measured` has the models' sizes and times."""
    model = folder.model(torch.device("cpu"), "float32")
    config = timm_config(model) | {"model": content_hashes([folder.require_model()])[0], "measured": measured}
    if calibration := calibration_of(folder, folder.model(torch.device("cpu"))):
        config["calibration"] = calibration.model_dump()
    if certificate := _float32_certificate(folder, model):
        config["certificate"] = certificate.model_dump(exclude=PRIVATE)

    result = read_result(folder.result) if folder.result.is_file() else None
    header, rows = class_table(certificate) if certificate else ([], [])
    sentences = [*notes_on(certificate), *promises_in_words(certificate)] if certificate else []
    card = render(
        "card.md.jinja",
        "sagnet_rp.deploy",
        model=model,
        pixels=model.preprocessing,
        base_model=_base_model(model, result),
        outlook=markdown_text(outlook(folder, certificate)),
        certificate=certificate,
        table=[[markdown_text(cell) for cell in row] for row in (header, *rows)],
        sentences=[markdown_text(sentence) for sentence in sentences],
        classes=markdown_text(", ".join(model.classes)),
        sites=markdown_text(", ".join(result.sources if result else [])),
        measured=measured,
        format=FORMAT,
    )
    texts = {CONFIG: json.dumps(config, indent=2, ensure_ascii=False), CARD: card}
    return {name: f"{text}\n".encode(errors="backslashreplace") for name, text in texts.items()}


def _float32_certificate(folder: RunFolder, model: Classifier) -> Certificate | None:
    """Return the latest certificate as it holds in float32, in which every export computes."""
    certificate = read_certificate(folder)
    try:
        return in_precision(folder, model, certificate) if certificate else None
    except UserError as error:
        notice(f"warning: the export promises nothing, since {error}.")
        return None


def _base_model(model: Classifier, result: RunResult | None) -> str | None:
    """Return the hub's name for the pretrained weights that the run began with."""
    if not result or result.settings["model.weights"] != "pretrained" or Path(result.weights).name != result.weights:
        return None
    return str(model.backbone.pretrained_cfg.get("hf_hub_id") or "").rstrip("/") or None
