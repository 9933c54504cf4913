"""From labels of a site to a promise, as people really work."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sagnet_rp import adapt, certify, label, predict, train
from sagnet_rp.errors import UserError


def certificate(*runs, **options):
    return next(iter(certify(*runs or ["run"], **options).certificates.values()))


@pytest.fixture
def audit(write_labels):
    """Draws the site's next images, and returns a CSV of their true labels."""

    def draw(run, images, count, name="audit", **options):
        return write_labels(f"{name}.csv", label(run, images, count=count, out=name, **options).images)

    return draw


@pytest.fixture
def patients(site, write_labels):
    """A CSV of the site without labels, in which 40 patients have three images each."""
    paths = sorted(site.glob("*/*.png"))
    return write_labels("patients.csv", paths, [""] * 120, [f"P{number // 3}" for number in range(120)])


def groups_of(paths):
    group_of = {path.absolute(): number // 3 for number, path in enumerate(sorted(Path("clinic").glob("*/*.png")))}
    return [group_of[Path(path).absolute()] for path in paths]


def test_a_promise_needs_a_certificate_that_covers_the_weights_and_the_images(cli, site, audit, photograph):
    refusal = cli("predict", "run", site, "--max-error=0.05").err
    assert "sagnet-rp label run" in refusal and "sagnet-rp certify run" in refusal
    assert predict("run", site).estimated_accuracy is None
    assert "At clinic the accuracy is" in cli("certify", "run", "--labels", audit("run", site, 110)).out

    found = predict("run", photograph("later", "rgb" * 20, 8), max_error=0.05)
    assert (found.site, found.estimated_accuracy) == ("clinic", 1) and found.coverage > 0.8 and found.shift < 0.05
    assert re.search(r"About \d+ more labels", cli("predict", "run", site, "--max-error=0.01").err)
    assert "differ clearly" in cli("predict", "run", photograph("red", "rgb" * 20, 100), "--max-error=0.05").err
    assert predict("run", "red").site is None and predict("run", "red").shift > 0.2

    shutil.copy(adapt("run", site, out="adapted").out / "checkpoints/selected.ckpt", "run/checkpoints")
    assert "void" in cli("predict", "run", site, "--max-error=0.05").err


def test_a_second_draw_continues_the_first(site):
    shutil.copytree("run", "twin")
    whole = label("twin", site, count=70, out="whole").images
    first, second = (label("run", site, count=count, out="audit") for count in (30, 40))
    assert first.images + second.images == whole and (second.earlier, second.csv_name) == (30, "audit-2.csv")
    assert Path("audit/label-1.html").exists()


def test_an_audit_is_never_replaced_by_a_smaller_one_or_by_a_comparison(site, audit, write_labels):
    drawn = label("run", site, count=60, out="first").images
    truth = [Path(path).parent.name for path in drawn]
    assert certificate(labels=write_labels("first.csv", drawn, ["?"] * 6 + truth[6:])).overall.right == 54
    assert certificate(labels=write_labels("lucky.csv", drawn[10:30])).overall.images == 60
    adapt("run", site, out="adapted")
    both = certify("adapted", "run", labels=audit("adapted", site, 20))
    assert [(one.overall.images, one.cannot_tell) for one in both.certificates.values()] == [(80, 6)] * 2
    assert both.comparisons[0].interval[0] < both.comparisons[0].difference == 0 < both.comparisons[0].interval[1]
    corrected = certificate(labels=write_labels("corrected.csv", drawn[:2]))
    assert (corrected.cannot_tell, sorted({*corrected.audit.looks})) == (4, [0, 1])


def test_images_that_were_passed_over_in_a_draw_count_as_wrong(site, write_labels):
    drawn = label("run", site, count=60, out="audit").images
    found = certificate(labels=write_labels("easy.csv", drawn[:20] + drawn[25:40]))
    assert (found.overall.images, found.overall.right) == (40, 35)


def test_a_draw_is_recognised_by_a_run_that_did_not_make_it(site, audit):
    shutil.copytree("run", "twin")
    assert certificate(labels=audit("twin", site, 60)).overall.images == 60


def test_labels_survive_a_moved_folder_and_an_audit_its_deleted_images(site, audit):
    first, second = audit("run", site, 30, "first"), audit("run", site, 40, "second")
    site.rename("renamed")
    assert certificate(labels=first).overall.images == 30
    Path("far/away/below").mkdir(parents=True)
    moved = Path("renamed").rename("far/away/below/clinic")
    with pytest.raises(UserError, match="--images"):
        certify("run", labels=second)
    assert certificate(labels=second, images=moved).overall.images == 70
    shutil.rmtree("far")
    assert certificate(must_find="r").overall.images == 70


def test_labels_of_the_users_own_choice_give_figures_by_class_alone(cli, site):
    found = certificate(labels=site, must_find="g", class_shares={"g": 0.1})
    assert found.overall is None and not found.promises and found.classes["g"].specificity.images == 80
    assert found.classes["g"].positive_predictive_value.interval[0] < 0.8
    assert "--random" in cli("predict", "run", site, "--max-error=0.2").err
    assert predict("run", site, max_miss=0.1).promise
    assert certificate(labels=site, random=True).overall.images == 120


def test_misses_of_one_class_are_bounded_at_the_cost_of_false_alarms(cli, site, write_labels, photograph):
    paths = sorted(site.glob("*/*.png"))
    labels = ["r" if number < 20 else path.parent.name for number, path in enumerate(paths)]  # half of blue is red
    found = certificate(labels=write_labels("all.csv", paths, labels), must_find="r")
    promise = found.miss_promise("r", 0.1)
    assert found.by_class["r"].accuracy == pytest.approx(40 / 60) and promise.false_alarms.accuracy > 0.2

    given = np.array([one.label == "r" for one in predict("run", paths, max_miss=0.1).predictions])
    is_red = np.array(labels) == "r"
    assert given[is_red].mean() >= 0.9 and given[~is_red].mean() == pytest.approx(
        promise.false_alarms.accuracy, abs=0.02
    )
    assert predict("run", photograph("rare", "g" * 57 + "rb", 8), max_miss=0.1).site == "clinic"
    assert "at least" in cli("predict", "run", site, "--max-miss=0.01").err
    assert "one promise at a time" in cli("predict", "run", site, "--max-miss=0.1", "--max-error=0.1").err


def test_images_to_teach_with_come_from_groups_that_the_audit_does_not_need(site, patients, write_labels):
    shutil.copytree("run", "twin")
    teaching = label("run", patients, count=6, to="teach", out="teach").images
    adapt("run", patients, labels=write_labels("teach.csv", teaching), out="taught")
    drawn = label("taught", patients, count=80, out="audit").images
    assert drawn == label("twin", patients, count=80, out="untaught").images
    assert len({*groups_of(teaching)}) == 6 and not {*groups_of(teaching)} & {*groups_of(drawn)}
    found = certificate("taught", labels=write_labels("audit.csv", drawn))
    assert found.overall.images == 80 and len({*found.audit.groups}) == len({*groups_of(drawn)})


def test_frames_of_a_few_clips_promise_nothing(site):
    for clip, name in enumerate(["r/0", "g/1", "b/2", "r/3"]):
        first = np.asarray(Image.open(site / f"{name}.png").resize((64, 64), Image.BICUBIC), int)
        Path("clips", name[0]).mkdir(parents=True, exist_ok=True)
        for frame, noise in enumerate(np.random.default_rng(clip).integers(0, 2, (50, 64, 64, 3))):
            Image.fromarray((first + noise).astype(np.uint8)).save(f"clips/{name[0]}/{clip}-{frame}.png")
    found = certificate(labels="clips", random=True)
    assert found.dependent == 196 and found.overall.interval[0] < 0.5
    assert not any(promise.min_confidence for promise in found.promises)


def test_blank_frames_do_not_count_since_predict_abstains_on_them(site):
    for shade in range(100):
        Image.new("RGB", (32, 32), (150 + shade, 0, 0)).save(site / f"r/blank{shade}.png")
    found = certificate(labels=site, random=True)
    assert (found.overall.images, found.left_out) == (120, {"unfamiliar": 100})


def test_labels_that_the_weights_have_met_certify_nothing_and_are_not_drawn(site, trained, write_labels):
    adapt("run", site, labels=write_labels("taught.csv", site.glob("*/?.png")), out="adapted")
    for run, labels in (("adapted", site), ("run", trained.parent / "data/north")):
        with pytest.raises(UserError, match="has met the labels"):
            certify(run, labels=labels, random=True)
    drawn = label("adapted", site, count=500, out="audit").images
    assert len(drawn) == 110 and all(len(Path(path).stem) > 1 for path in drawn)


def test_nor_do_other_images_of_a_patient_that_it_was_taught_on(site, patients, write_labels):
    paths = sorted(site.glob("*/*.png"))
    adapt("run", labels=write_labels("taught.csv", paths[:60:3], groups=[f"P{n}" for n in range(20)]), out="taught")
    others = write_labels("others.csv", [path for number, path in enumerate(paths) if number % 3])
    with pytest.raises(UserError, match="path and group"):
        certify("taught", labels=others, random=True)
    with pytest.raises(UserError, match="has met the labels"):
        certify("taught", labels=others, images=patients, random=True)


def test_nor_do_images_that_a_teacher_labelled(site, tiny, trained):
    options = {"data": {"root": trained.parent / "data", "target": []}, "trainer": {"max_steps": 1}}
    student = train("erm", tiny, adaptation={"unlabelled": [str(site)], "teacher": "run"}, out="student", **options)
    with pytest.raises(UserError, match="teacher"):
        certify(student, labels=site, random=True)


def test_teaching_with_the_mistakes_of_an_audit_spoils_it(site, audit, write_labels):
    drawn = label("run", site, count=60, out="first").images
    certify("run", labels=write_labels("first.csv", drawn))
    adapt("run", site, labels=write_labels("picked.csv", drawn[5::10]), out="taught")
    found = certificate("taught", labels=audit("taught", site, 30))
    assert (found.overall.images, found.left_out) == (30, {"met": 6, "spoilt": 54})


def test_fresh_images_of_a_source_are_no_new_site(site, photograph):
    assert certificate(labels=photograph("later/north", "bgr" * 20, 5), random=True).is_source
    assert "at a new site is not known" in predict("run", "later/north").outlook


def test_each_site_keeps_its_certificate_and_its_images_find_it(site, photograph):
    certify("run", labels=site, random=True)
    certify("run", labels=photograph("plant", "rgb" * 30, 30), random=True)
    assert [predict("run", name, max_error=0.1).site for name in ("clinic", "plant")] == ["clinic", "plant"]
    assert predict("run", photograph("later", "rgb" * 20, 8), site="clinic").site == "clinic"


def test_foreign_images_never_pass_in_silence(site):
    certify("run", labels=site, random=True)
    Image.linear_gradient("L").save("ramp.png")
    found = predict("run", site, "ramp.png", max_error=0.1)
    assert found.predictions[-1].unfamiliar == "foreign" and found.predictions[-1].abstained
    assert "too few images to check" in predict("run", site / "r/0.png", max_error=0.1).outlook


def test_a_promise_is_kept_in_the_precision_that_it_was_measured_in(cli, site):
    certify("run", labels=site, random=True)
    stored = json.loads(Path("run/certificate.json").read_text())
    lax = [promise | {"min_confidence": 0.01} for promise in stored["promises"]]
    Path("run/certificate.json").write_text(json.dumps(stored | {"precision": "fp16", "promises": lax}))
    assert "cannot promise" in cli("predict", "run", site, "--max-error=0.01").err
    shutil.rmtree("run/sites")
    assert "was measured in fp16" in cli("predict", "run", site, "--max-error=0.1").err


@pytest.mark.parametrize("kind", ["full", "minimal", "csv"])
def test_an_export_of_label_studio_is_read(site, kind):
    drawn = [Path(path) for path in label("run", site, count=30, out="audit").images]
    rows = [(f"/data/upload/3/0a1b2c3d-{path.name}", path.parent.name) for path in drawn]
    file = Path("export.csv" if kind == "csv" else "export.json")
    if kind == "csv":
        file.write_text("annotation_id,choice,image\n" + "".join(f"1,{name},{url}\n" for url, name in rows))
    elif kind == "minimal":
        file.write_text(json.dumps([{"image": url, "choice": name} for url, name in rows]))
    else:
        result = lambda name: [{"result": [{"value": {"choices": [name]}}]}]  # noqa: E731
        file.write_text(json.dumps([{"data": {"image": url}, "annotations": result(name)} for url, name in rows]))
    assert certificate(labels=file).overall.right == 30


def test_bad_labels_are_named(cli, site, write_labels):
    predict("run", site, csv="guesses.csv")
    assert "predictions" in cli("certify", "run", "--labels=guesses.csv").err
    outcome = cli("certify", "run", "--labels", write_labels("bad.csv", [site / "r/0.png"], ["x"]))
    assert "bad.csv: line 2: the model has no class 'x'" in outcome.err and not Path("run/sites").exists()
