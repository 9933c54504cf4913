import math
import random

import pytest
import torch

from sagnet_rp import load_model, train
from sagnet_rp.settings.train import AverageSettings
from sagnet_rp.training.averaging import SWAD, Valley
from sagnet_rp.training.validation import TrainingBoard


def plain_valley(losses, converge=3, patience=6):
    """The positions of the valley's first and last validation, found with every loss at hand."""
    first = next(n for n, loss in enumerate(losses) if loss == min(losses[n : n + converge]))
    limit = 1.3 * sum(losses[first : first + converge]) / converge
    for n in range(first, len(losses) - patience + 1):
        if min(losses[n : n + patience]) > limit:
            return first, n - 1
    return first, len(losses) - 1


def test_the_valley_found_on_the_way_is_that_of_the_whole_history():
    endings = set()
    for seed in range(150):
        rng, every = random.Random(seed), 1 + seed % 3
        bottom, noise = rng.uniform(0, 25), rng.choice([0, 0.2, 2])
        losses = [round(0.3 + 0.1 * abs(n - bottom) + noise * rng.random(), 1) for n in range(rng.randint(1, 30))]
        history = torch.randn(every * len(losses), 2, generator=torch.Generator().manual_seed(seed)).double()
        valley = Valley(AverageSettings())
        for step, weights in enumerate(history, 1):
            valley.add(step, [weights])
            if step % every == 0:
                valley.observe(step, [weights], losses[step // every - 1])
            assert sum(1 + len(s.marks) for s in valley.stretches) <= (2 if valley.is_found else 5)
        first, last = (every * (position + 1) for position in plain_valley(losses))
        found = valley.stretches[0]
        assert (found.first, found.last) == (first, last)
        torch.testing.assert_close(found.mean[0], history[first - 1 : last].mean(0))
        endings.add((valley.is_found, found.closed))
    assert endings == {(False, False), (True, False), (True, True)}


def test_a_loss_that_is_no_number_counts_as_high():
    valley = Valley(AverageSettings(converge=1, patience=2))
    for step, loss in enumerate([1, 1, math.nan, math.nan, 1], 1):
        valley.add(step, [torch.ones(1)])
        valley.observe(step, [torch.ones(1)], loss)
    assert (valley.stretches[0].first, valley.stretches[0].last) == (1, 2)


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
    torch.testing.assert_close(found, torch.stack([history[step] for step in range(4, 9)]).mean(0), atol=1e-6, rtol=0)
