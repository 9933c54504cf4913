import math
import random
from statistics import fmean

import pytest
import torch

from sagnet_rp import load_model, train
from sagnet_rp.settings.train import AverageSettings
from sagnet_rp.training.averaging import SWAD, Valley
from sagnet_rp.training.validation import TrainingBoard


def plain_valley(losses):
    """The positions of the valley's first and last stretch, found with every loss at hand."""
    start = next((n for n in range(len(losses) - 2) if losses[n] == min(losses[n : n + 3])), None)
    if start is None:
        return len(losses) - 1, len(losses) - 1
    limit, first = 1.3 * fmean(losses[start : start + 3]), start
    while first > max(0, start - 2) and losses[first - 1] <= limit:
        first -= 1
    end = next((n for n in range(start, len(losses) - 5) if min(losses[n : n + 6]) > limit), len(losses))
    return first, max(n for n in range(start, end) if losses[n] <= limit)


def averaged(losses, every, history=None, **settings):
    valley = Valley(AverageSettings(**settings))
    for step in range(1, every * len(losses) + 1):
        valley.add(step, [torch.ones(1) if history is None else history[step - 1]])
        if step % every == 0:
            valley.observe(losses[step // every - 1])
        assert len(valley.waiting) <= (1 if valley.found else 5)
    return valley.found or valley.waiting[-1]


@pytest.mark.parametrize(
    ("losses", "steps"),
    [([2, 1.5, 1.2, 1.15, 1.1, *[1] * 7], (151, 600)), ([8, 7, 6, 5, 4, 3, 2, 1], (351, 400))],
    ids=["plateau", "still falling"],
)
def test_the_steps_are_those_of_the_authors_code(losses, steps):
    found = averaged(losses, 50)
    assert (found.first, found.last) == steps


def test_the_valley_found_on_the_way_is_that_of_the_whole_history():
    for seed in range(150):
        rng, every = random.Random(seed), 1 + seed % 3
        bottom, noise = rng.uniform(0, 25), rng.choice([0, 0.2, 2])
        losses = [round(0.3 + 0.1 * abs(n - bottom) + noise * rng.random(), 1) for n in range(rng.randint(1, 30))]
        history = torch.randn(every * len(losses), 2, generator=torch.Generator().manual_seed(seed)).double()
        found, (first, last) = averaged(losses, every, history), plain_valley(losses)
        assert (found.first, found.last) == (every * first + 1, every * (last + 1))
        torch.testing.assert_close(found.mean[0], history[found.first - 1 : found.last].mean(0))


def test_a_loss_that_is_no_number_counts_as_high():
    found = averaged([1, 1, math.nan, math.nan, 1], 1, converge=1, patience=2)
    assert (found.first, found.last) == (1, 2)


def test_a_runs_model_is_the_mean_of_its_valley_also_after_resuming(tiny, tmp_path, monkeypatch):
    script, history, stops = [5, 1, 2, 1, 9, 9, 1], {}, [5, 11]

    def record(self, trainer, module, outputs, batch):
        if self.step in stops:
            stops.remove(self.step)
            raise InterruptedError
        history[self.step] = torch.cat([p.detach().flatten() for p in module.network.backbone.parameters()])

    monkeypatch.setattr(TrainingBoard, "after_step", record)
    observe = SWAD.observe
    monkeypatch.setattr(SWAD, "observe", lambda self, loss: observe(self, script[self.step // 2 - 1]))
    changes = {"average": {"patience": 2, "norm_batches": 1}, "trainer.max_steps": 14, "optimizer.lr": 0.05}
    for _ in range(2):
        with pytest.raises(InterruptedError):
            train("pacs/erm", "swad", tiny, out=tmp_path, **changes)
    train("pacs/erm", "swad", tiny, out=tmp_path, **changes)
    found = torch.cat([p.flatten() for p in load_model(tmp_path).parameters()])
    torch.testing.assert_close(found, torch.stack([history[step] for step in range(3, 9)]).mean(0), atol=1e-6, rtol=0)
