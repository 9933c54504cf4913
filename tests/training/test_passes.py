"""What an algorithm can do beyond one pass over its batch, and Lightning's own loggers and callbacks."""

import csv
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger

from sagnet_rp import Algorithm, Layer, UserError, load_model, sweep, train

SEEN = []


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SEEN.clear()


class Domains(Layer):
    def forward(self, features, context):
        SEEN.append(context.domains.tolist())
        return features


class Parts(Algorithm):
    def __init__(self, says_rows=True):
        super().__init__()
        self.says_rows = says_rows

    def forward(self, batch, network):
        images, rows = batch.images, torch.tensor([5, 0])
        parts = [batch.by_source(images)[1], images[1::2], torch.cat([images, images])]
        logits = [network(part).logits for part in parts]
        logits.append(network(-images[rows], rows=rows if self.says_rows else None).logits)
        return {"content": torch.cat(logits).square().mean()}


def test_layers_get_the_domains_of_any_part_of_the_batch(tiny):
    settings = {"layers": {"look": {"class": Domains, "strides": 4}}, "trainer.max_steps": 1}
    train("mixstyle", tiny, algorithm=Parts, out="a", **settings)
    assert SEEN[:4] == [[1, 1, 1], [0, 1, 1], [0, 0, 0, 1, 1, 1] * 2, [1, 0]]
    with pytest.raises(UserError, match=r"rows=\.\.\."):
        train("mixstyle", tiny, algorithm={"class": Parts, "args": {"says_rows": False}}, out="b", **settings)


class MeanTeacher(Algorithm):
    teacher_decay, saves_teacher, wants_second_view = 0.9, True, True

    def forward(self, batch, network):
        assert batch.second_view.shape == batch.images.shape and not torch.equal(batch.second_view, batch.images)
        torch.testing.assert_close(network.to_pixels(batch.images).clamp(0, 1), network.to_pixels(batch.images))
        logits = network(batch.images).logits
        gap = (logits - network.teacher(batch.second_view)).square().mean()
        return {"content": batch.cross_entropy(logits), "gap": gap}

    def after_step(self, parameters, step):
        SEEN.append((step, parameters[-1].clone()))


def test_the_saved_teacher_is_the_average_of_the_weights_after_each_step(tiny):
    run = train("erm", tiny, algorithm=MeanTeacher, method="mine", selection={"rule": "last_step"}, out="run")
    steps, biases = zip(*SEEN, strict=True)
    assert steps == (1, 2, 3, 4) and not torch.equal(biases[0], biases[3])
    torch.testing.assert_close(load_model(run).get_head().bias, torch.stack(biases).mean(0))


class GradientPenalty(Algorithm):
    second_order = True

    def forward(self, batch, network):
        risk = batch.cross_entropy(network(batch.images).logits)
        gradients = torch.autograd.grad(risk, network.parameters(), create_graph=True, materialize_grads=True)
        return {"penalty": sum(gradient.square().sum() for gradient in gradients)}

    def after_step(self, parameters, step):
        SEEN.append(parameters[0].clone())


@pytest.mark.parametrize("backbone", ["resnet18", "test_vit"])
def test_a_loss_on_the_gradient_alone_trains(tiny, backbone):
    settings = {"model.backbone": backbone, "data.size": 96, "trainer.max_steps": 2}
    optimizer = {"weight_decay": 0, "warmup_steps": 0, "clip": 1}
    train("erm", tiny, algorithm=GradientPenalty, method="mine", optimizer=optimizer, out="run", **settings)
    assert not torch.equal(*SEEN)


class Counter(Callback):
    def on_train_batch_end(self, *_):
        SEEN.append("batch")


def logged(folder):
    (file,) = Path(folder).rglob("metrics.csv")
    rows = [*csv.DictReader(file.read_text().splitlines())]
    return {name: [float(row[name]) for row in rows if row[name]] for name in rows[0]}


def test_loggers_and_callbacks_as_objects(tiny):
    run = train("erm", tiny, trainer={"loggers": CSVLogger("logs"), "callbacks": [Counter()]}, out="run")
    found = logged("logs")
    assert SEEN == ["batch"] * 4 and len(found["loss/content"]) == 4
    assert found["target_accuracy/sketch"] == [pytest.approx(run.target_accuracy["sketch"])]
    assert train("erm", tiny, out="run").finished == run.finished  # they are no part of what the run is


def test_a_logger_by_class_gets_each_job_of_a_sweep(tiny):
    logger = {"class": "pytorch_lightning.loggers.CSVLogger", "args": {"save_dir": "{run}"}}
    (job,) = sweep("erm", tiny, trainer={"loggers": [logger]}, seeds=0, targets="sketch", out="runs").jobs
    assert len(logged(job.folder)["loss/content"]) == 4
    with pytest.raises(UserError, match=r"trainer\.loggers.*is no Logger"):
        train("erm", tiny, trainer={"loggers": Counter()}, out="wrong")
