"""Nothing passes as held out, or as validation, that the weights have met."""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import timm
from PIL import Image
from safetensors import safe_open
from timm.models._hub import save_for_hf

from sagnet_rp import adapt, auto, evaluate, export, load_model, report, train
from sagnet_rp.datasets.splits import members_of
from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import short_hash
from sagnet_rp.runs.config import run_settings
from sagnet_rp.training.plan import RunPlan

DOMAINS, CLASSES = ("art", "photo", "sketch"), ("cat", "dog")


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Smooth images, as photographs are, so that they outlast compression. The labels mean nothing."""
    rng = np.random.default_rng(0)
    for domain, label, n in product(DOMAINS, CLASSES, range(8)):
        (folder := tmp_path / "data" / domain / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((64, 64)).save(folder / f"{n}.png")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sagnet_rp.deploy.evaluate.write_page", lambda *args: None)
    return Path("data")


@pytest.fixture
def run(tiny, root):
    """A probe, unless it adapts."""

    def start(out, settings=()):
        settings = {"data.root": root, "trainer.max_steps": 1} | dict(settings)
        tuning = "fine_tune" if any(name.startswith("adaptation") for name in settings) else "probe"
        train("erm", tuning, tiny, out=out, **settings)
        return json.loads(Path(out, "result.json").read_text())

    return start


def plan(tiny, **flags):
    return RunPlan.make(run_settings(["erm", tiny], {"data.root": "data"} | flags))


def copy(source, place, how):
    image = Image.open(source)
    if how == "exact":
        shutil.copy(source, place.with_suffix(".png"))
    else:
        (image.resize((48, 48)) if how == "resized" else image).save(place.with_suffix(".jpg"), quality=80)


@pytest.mark.parametrize("how", ["exact", "recompressed", "resized"])
def test_copies_in_the_target_are_left_out_and_counted(run, root, how):
    for n in range(3):
        copy(root / f"art/cat/{n}.png", root / f"sketch/dog/copy{n}", how)
    result = run("run")
    assert (result["target_images"], result["left_out"]) == ({"sketch": 16}, {"sketch": 3})
    assert result["target_roles"] == {"sketch": "held out"} and "3 in sketch" in report("run").to_markdown()
    assert evaluate("run").target_images == {"sketch": 16}


@pytest.mark.parametrize("how", ["exact", "recompressed"])
@pytest.mark.parametrize("split", ["auto", "stable"])
def test_no_copy_of_a_training_image_validates(tiny, root, how, split):
    for file in [*root.glob("[ap]*/*/*.png")]:
        copy(file, file.with_stem(f"{file.stem} again"), how)
    made = plan(tiny, **{"data.split": split}).split
    train, val = (
        {one.key.split(".")[0].removesuffix(" again") for one in members_of(p)} for p in (made.train, made.val)
    )
    assert len(val) > 4 and not train & val


def test_a_source_under_another_name_is_no_target(run, root):
    run("first")
    (root / "art").rename(root / "new")
    with pytest.raises(UserError, match="every image of 'new'"):
        run("second", {"model.weights": "first", "data.target": "new"})
    assert evaluate("first", data={"target": "new"}).roles == {"new": "trained on"}


def test_fresh_images_of_a_known_site_are_not_called_trained_on(run, root, make_pictures):
    run("first")
    found = evaluate(
        "first", data={"root": make_pictures(Path("fresh"), DOMAINS, CLASSES), "target": ["art", "sketch"]}
    )
    assert found.roles == {"art": "known site", "sketch": "held out"}


def patients(root, shared=()):
    rows = ["path,label,domain,group"]
    for file in sorted(root.glob("*/*/*.png")):
        site = "art" if file.parts[1] == "sketch" and int(file.stem) in shared else file.parts[1]
        rows.append(f"{file},{file.parent.name},{file.parts[1]},patient {site} {file.stem}")
    Path("list.csv").write_text("\n".join(rows))
    return {"data.root": "list.csv"}


def test_a_patient_of_a_source_is_not_scored_in_the_target(run, root):
    result = run("run", patients(root, shared=(0, 1)))
    assert (result["target_images"], result["left_out"]) == ({"sketch": 12}, {"sketch": 4})


def test_an_export_names_no_patient_or_file(run, root):
    run("run", patients(root))
    folder = export("run", format="safetensors").folder
    with safe_open(folder / "model.safetensors", "pt") as file:
        text = json.dumps(file.metadata()) + (folder / "config.json").read_text()
    names = [
        name for row in Path("list.csv").read_text().splitlines()[1:] for name in (row.split(",")[0], row.split(",")[3])
    ]
    assert sorted(file.name for file in folder.iterdir()) == ["README.md", "config.json", "model.safetensors"]
    assert "provenance" in text and "photo" not in text
    assert not [name for name in names if name in text or short_hash(name) in text]


def test_a_benchmarks_lists_stay_whole_with_the_count_beside_them(run, root):
    (root / "splits").mkdir()
    for domain, (role, numbers) in product(DOMAINS, {"train": "[0-5]", "crossval": "[67]", "test": "*"}.items()):
        lines = [f"{file.relative_to(root)} 1" for file in sorted(root.glob(f"{domain}/*/{numbers}.png"))]
        (root / f"splits/{domain}_{role}_kfold.txt").write_text("\n".join(lines))
    shutil.copy(root / "art/cat/0.png", root / "art/cat/7.png")
    shutil.copy(root / "art/cat/1.png", root / "sketch/cat/0.png")
    result = run("run", {"data.name": "pacs"})
    assert (result["target_images"], result["left_out"]) == ({"sketch": 16}, {})
    assert result["copies"] == {"art": 1, "sketch": 1} and "stay whole" in report("run").to_markdown()


CONTACTS = {
    "none": ({}, "held out", 16),
    "unlabelled": ({"adaptation.target_share": 0.5}, "after adapting", 16),
    "some labels": ({"adaptation.shots": 2}, "after adapting", 12),
    "trained on": ({"data.target": "photo"}, None, 0),
}


def descend(run, link, parent, out):
    """A model that has `parent`'s knowledge, by way of images that are not the target's."""
    elsewhere = {"data.root": "other", "data.target": "c"}
    if link == "adapt":
        return adapt(parent, "other/c", out=out).out
    if link == "teach":
        run(out, elsewhere | {"adaptation.teacher": str(parent), "adaptation.target_share": 1})
        return out
    start = parent
    if link == "copied checkpoint":
        start = shutil.copy(Path(parent, "checkpoints/selected.ckpt"), f"{out}.ckpt")
    elif link == "export":
        start = export(parent, format="safetensors", out=f"{out}-export").folder
    run(out, elsewhere | {"model.weights": str(start)})
    return out


@pytest.mark.parametrize("contact", CONTACTS)
def test_every_chain_of_runs_remembers_the_target(run, tiny, make_pictures, contact):
    settings, role, images = CONTACTS[contact]
    make_pictures(Path("other"), "abc", CLASSES)
    run("first", settings)
    links = ("continue", "teach", "adapt")
    models = {(link,): descend(run, link, "first", link) for link in (*links, "copied checkpoint", "export")}
    models |= {(one, two): descend(run, two, models[one,], f"{one}-{two}") for one, two in product(links, repeat=2)}
    for chain, model in models.items():
        teaching = {"adaptation.teacher": str(model), "adaptation.unlabelled": "other/c"}
        for start in ({"model.weights": str(model)}, teaching):
            if not images:
                with pytest.raises(UserError, match="every image of 'sketch'"):
                    plan(tiny, **start)
                continue
            audit, saw_a_site = plan(tiny, **start).scored, start is teaching or {"teach", "adapt"} & {*chain}
            assert audit.roles == {"sketch": "after adapting" if saw_a_site else role}, chain
            assert len(audit.split.target["sketch"]) == images, chain


def test_a_run_that_inherits_adaptation_stands_apart_in_a_report(run):
    run("first")
    adapt("first", "data/sketch", out="adapted")
    assert run("next", {"model.weights": "adapted"})["target_roles"] == {"sketch": "after adapting"}
    assert "Held-out" not in report("next").to_markdown()


@pytest.fixture
def forecast(tiny):
    return lambda root, **flags: auto(
        root, tiny, out="auto", candidates=["custom_dinov2"], **{"data.target": []} | flags
    )


def test_the_forecast_leaves_out_copies_and_patients_of_other_sites(forecast, root):
    assert re.search(
        r"art has 1[2-5]; photo has 16; sketch has 12", str(forecast(patients(root, (0, 1))["data.root"]).warnings)
    )
    shutil.rmtree("auto")
    for n in range(4):
        copy(root / f"art/cat/{n}.png", root / f"photo/cat/copy{n}", "recompressed")
    assert re.search(r"art has 1[2-5]; photo has 1[67]; sketch has 16", str(forecast("data").warnings))


@pytest.mark.parametrize("fault", ["copied site", "weights"])
def test_the_forecast_refuses_a_site_that_is_not_new(forecast, run, root, fault):
    if fault == "weights":
        run("first")
    else:
        shutil.copytree(root / "art", root / "again")
    with pytest.raises(UserError, match=r"cannot treat .* as new|none can be scored"):
        forecast("data", **({"model.weights": "first"} if fault == "weights" else {}))


@pytest.mark.parametrize("start", ["first", "first/export", "copy.ckpt"])
def test_preprocessing_travels_with_the_weights(run, start):
    run("first", {"data.value_range": [0, 4095], "data.size": 40, "data.eval_crop": 0.9})
    export("first", format="safetensors")
    shutil.copy("first/checkpoints/selected.ckpt", "copy.ckpt")
    train("probe", out="next", model={"weights": start, "backbone": "test_resnet"}, data={"root": "data"})
    assert load_model("next").preprocessing == load_model("first").preprocessing


def test_a_weights_folder_keeps_its_own_mean(run):
    folder = Path("weights")
    save_for_hf(
        timm.create_model("test_resnet", pretrained_cfg_overlay={"mean": (0.1, 0.2, 0.3)}),
        folder,
        safe_serialization=True,
    )
    run("run", {"model.weights": "weights"})
    assert tuple(load_model("run").preprocessing.mean) == (0.1, 0.2, 0.3)
