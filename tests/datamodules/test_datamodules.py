import pickle
import re
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from PIL import Image

from datamodules import PACS, VLCS, CueConflict, DomainImages
from datamodules.loaders import EpochNumbers
from sagnet_rp.errors import UserError
from sagnet_rp.loading.batches import TrainingBatches

SMALL = {"target": "photo", "size": 32, "per_domain": 6, "workers": 0}


def test_the_pages_example_trains_and_tests(pictures, tmp_path, monkeypatch):
    code = re.search("```python\n(.*?)```", (Path(__file__).parents[2] / "docs/datamodules.md").read_text(), re.S)[1]
    for full, small in {
        'PACS(target="sketch")': f"PACS({str(pictures)!r}, **{SMALL})",
        '"resnet18.tv_in1k", pretrained=True': '"test_resnet"',
        "max_epochs=20": "max_epochs=2, accelerator='cpu'",
    }.items():
        assert full in code
        code = code.replace(full, small)
    monkeypatch.chdir(tmp_path)
    exec(code, names := {"__name__": "page"})
    assert names["trainer"].global_step == 2 * 3
    images, labels, _ = next(iter(names["data"].test_dataloader()))
    right = (names["model"].network.eval()(images).argmax(1) == labels).float().mean()
    assert len(labels) == 21 and names["scores"][0]["target_accuracy"] == pytest.approx(right.item())


def test_a_trainer_and_a_plain_loop_get_the_batches_of_the_train_command(pictures):
    class Recorder(pl.LightningModule):
        def training_step(self, batch):
            seen.append(batch)

        def configure_optimizers(self):
            return None

    seen, data = [], DomainImages(pictures, seed=3, augment={"hue": 0}, **SMALL)
    loader = data.train_dataloader()
    looped = [*loader, *loader]
    pl.Trainer(max_epochs=2, accelerator="cpu", limit_val_batches=0, barebones=True).fit(Recorder(), datamodule=data)
    batches = TrainingBatches(data.split, data.settings, data.preprocessing, seed=3)
    expected = [batches.finish(batches[number], torch.device("cpu"))[:3] for number in range(6)]
    torch.testing.assert_close([seen, looped], [expected, expected], rtol=0, atol=0)
    assert data.settings.augment.hue == 0 and seen[0][2].tolist() == [0] * 6 + [1] * 6


def test_processes_share_no_batch():
    numbers = []
    for epoch, rank in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        (sampler := EpochNumbers(5, 2, rank)).set_epoch(epoch)
        numbers += sampler
    assert sorted(numbers) == [*range(12)]


def test_evaluation_keeps_sources_and_targets_apart(pictures):
    data = pickle.loads(pickle.dumps(PACS(pictures, **SMALL)))
    assert data.domains == ["art", "sketch", "photo"]
    (_, labels, domains), (images, _, held_out) = (*data.val_dataloader(), *data.test_dataloader())
    assert (labels.tolist(), domains.tolist(), {*held_out.tolist()}) == ([0, 1, 2] * 2, [0] * 3 + [1] * 3, {2})
    assert torch.equal(images[0], data.preprocessing(pictures / "photo/cat/0.png"))


def test_mistakes_are_named(pictures):
    with pytest.raises(UserError, match="unknown setting"):
        PACS(pictures, tagret="photo")
    with pytest.raises(UserError, match="no data"):
        VLCS().prepare_data()
    with pytest.raises(UserError, match="no domain is held out"):
        DomainImages(pictures).test_dataloader()


def test_cue_conflict_gives_both_cues_of_the_images_where_they_differ(tmp_path):
    for name in ("cat1-dog2", "cat2-cat1", "oven1-cat3"):
        Image.new("RGB", (50, 40), "red").save(tmp_path / f"{name}.png")
    data = CueConflict(tmp_path, size=32, mean=[0] * 3, std=[1] * 3, workers=0)
    ((images, shapes, textures),) = data.test_dataloader()
    assert data.classes == ["cat", "dog", "oven"] and (shapes.tolist(), textures.tolist()) == ([0, 2], [1, 0])
    assert images.shape == (2, 3, 32, 32) and images.mean((0, 2, 3)).tolist() == [1, 0, 0]
