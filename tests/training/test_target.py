import csv
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from sagnet_rp import UserError, load_model, train
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.train import AdaptationSettings
from sagnet_rp.training.module import TrainingModule
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.target import UnlabelledBatch, adaptation_losses

SHORT = {"trainer": {"max_steps": 2}}


def weights(run):
    return load_model(run).state_dict()


def test_the_losses_follow_their_equations():
    logits, plain = torch.randn(2, 4, 3, dtype=torch.float64)
    targets = torch.tensor([[0, 1, 0], [0.2, 0.3, 0.5], [0, 0, 0], [0, 0, 0]], dtype=torch.float64)
    settings = AdaptationSettings(label_weight=2, consistency=0.1)
    losses = adaptation_losses(UnlabelledBatch(None, targets, 2), logits, plain, nn.Identity(), settings)
    p, q = (values.exp() / values.exp().sum(1, keepdim=True) for values in (logits, plain))
    torch.testing.assert_close(losses["adaptation/labels"], -2 * (targets * p.log()).sum() / 2)
    torch.testing.assert_close(losses["adaptation/consistency"], 0.1 * ((p - q) ** 2).sum() / 4)


def test_the_targets_labels_change_no_weight(tiny, pictures, tmp_path):
    swapped = shutil.copytree(pictures, tmp_path / "swapped")
    for old, new in (("cat", "x"), ("dog", "cat"), ("x", "dog")):
        (swapped / "sketch" / old).rename(swapped / "sketch" / new)
    half = SHORT | {"adaptation": {"target_share": 0.5}}
    run = train(tiny, half, out=tmp_path / "a")
    other = train(tiny, half, data={"root": swapped}, out=tmp_path / "b")
    torch.testing.assert_close(weights(run), weights(other), rtol=0, atol=0)
    assert run.adaptation["kind"] == "unsupervised" and run.target_images == {"sketch": 21}
    assert (run.adaptation["pictures"], run.adaptation["unseen_images"]) == (10, {"sketch": 11})
    assert (
        EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss/adaptation/consistency")[0].value > 0
    )


def test_a_csvs_blank_labels_are_the_same_as_a_folder(tiny, pictures, tmp_path):
    with (tmp_path / "data.csv").open("w", newline="") as file:
        rows = [(p, "" if p.parts[-3] == "sketch" else p.parts[-2], p.parts[-3]) for p in pictures.rglob("*.png")]
        csv.writer(file).writerows([("path", "label", "domain"), *rows])

    def found(**settings):
        return [one.path for one in RunPlan.make(run_settings([tiny], settings)).split.unlabelled]

    blank = found(data={"root": tmp_path / "data.csv"}, adaptation={"blank_labels": True})
    assert len(blank) == 21 and blank == found(adaptation={"unlabelled": pictures / "{target}"})


def test_a_student_learns_its_teachers_labels_and_resumes_exactly(tiny, tiny_run, tmp_path, monkeypatch):
    settings = {"adaptation": {"target_share": 1, "shots": 2, "teacher": tiny_run}, "algorithm": "vrex"}
    step, seen = TrainingModule.training_step, []

    def watched(self, batch, *args):
        seen.append(batch.unlabelled.targets)
        if len(seen) == 4 + 4:
            raise KeyboardInterrupt
        return step(self, batch)

    monkeypatch.setattr(TrainingModule, "training_step", watched)
    whole = train(tiny, settings, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(tiny, settings, out=tmp_path / "broken")
    torch.testing.assert_close(weights(train(tiny, settings, out=tmp_path / "broken")), weights(whole), rtol=0, atol=0)

    assert whole.adaptation["kind"] == "teacher" and whole.target_images == {"sketch": 15}
    assert whole.adaptation["unseen_images"] == {}
    teacher = load_model(tiny_run)
    pictures = RunPlan.make(run_settings([tiny])).split.target["sketch"]
    logits = teacher(torch.stack([teacher.preprocessing(sample.path) for sample in pictures])).detach()
    given, taught = seen[0][:3], seen[0][3:]
    assert (given.amax(1) == 1).all()
    directions = [nn.functional.normalize(x - x.mean(1, keepdim=True)) for x in (taught.log(), logits)]
    assert (directions[0] @ directions[1].T).amax(1).min() > 1 - 1e-5  # the same logits, at some temperature


def test_a_teacher_may_know_no_label_that_its_student_is_scored_on(tiny, tmp_path):
    train(tiny, adaptation={"shots": 2}, out=tmp_path)
    student = {"target_share": 1, "teacher": tmp_path}
    plan = RunPlan.make(run_settings([tiny], {"adaptation": student | {"shots": 1}}))
    assert len(plan.split.target["sketch"]) == 15


def test_mistakes_are_named(tiny, tiny_run, pictures, tmp_path):
    for settings, message in [
        ({"adaptation": {"per_batch": 2}}, "no unlabelled images"),
        ({"adaptation": {"unlabelled": tmp_path}}, "adaptation.unlabelled: .* no images"),
        ({"adaptation": {"labelled": pictures}}, "has no class 'art'; choose from cat"),
        ({"adaptation": {"shots": 7}}, "none can be scored"),
        ({"adaptation": {"target_share": 1, "teacher": tiny_run}, "data": {"target": "art"}}, "every image of 'art'"),
    ]:
        with pytest.raises(UserError, match=message):
            train(tiny, settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
