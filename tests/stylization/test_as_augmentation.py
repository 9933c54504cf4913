"""The stylizer under `data.augment`."""

import pytest
import torch

from benchmarks import style_textbook as textbook
from sagnet_rp import RandomProjection, load_model, train
from sagnet_rp.errors import UserError
from sagnet_rp.settings.data import StylizerSettings
from sagnet_rp.stylization import augmentation
from sagnet_rp.training.module import TrainingModule


@pytest.fixture
def files(nets):
    return {"encoder": nets.encoder_file, "decoder": nets.decoder_file}


@pytest.mark.parametrize(("rp", "strength"), [(None, 1), ("fast", 0.6)])
def test_each_image_takes_the_style_of_the_next(nets, files, noise, error, monkeypatch, rp, strength):
    monkeypatch.setattr(augmentation, "CPU_PIXELS", 2 * 20 * 20)
    images = noise(3, 3, 20, 20) * torch.tensor([0.3, 1, 0.6]).view(3, 1, 1, 1)
    stylize = augmentation.BatchStylizer(StylizerSettings(rp=rp, strength=strength, **files), 0, "float32")
    features = textbook.levels(nets.vgg, images.double())[-1]
    content, style = features[:2], features[1:]
    styled = RandomProjection.preset(rp, seed=-1)(content, style, draw=7) if rp else textbook.adain(content, style)
    expected = nets.decoder(strength * styled + (1 - strength) * content)[..., :20, :20].clamp(0, 1)
    assert error(stylize(images, 7), expected) < 1e-4
    assert torch.equal(stylize(images, 7), stylize(images, 8)) == (rp is None)


def test_a_stylized_run_records_its_weights_and_resumes_exactly(tiny, files, tmp_path, monkeypatch):
    def run(name):
        settings = {"data.augment.stylizer": files, "trainer.max_steps": 2, "trainer.save_every": 1}
        return train("pacs/erm", "stylized_rp", tiny, out=tmp_path / name, **settings)

    def cut_at_the_second_step(self, batch, *args):
        seen.append(batch.images)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return step(self, batch)

    seen, step = [], TrainingModule.training_step
    monkeypatch.setattr(TrainingModule, "training_step", cut_at_the_second_step)
    assert {"stylizer.encoder", "stylizer.decoder"} <= run("whole").inputs.keys()
    with pytest.raises(KeyboardInterrupt):
        run("cut")
    run("cut")
    torch.testing.assert_close(*(load_model(tmp_path / name).state_dict() for name in ("whole", "cut")), rtol=0, atol=0)
    train("pacs/erm", tiny, out=tmp_path / "plain", **{"trainer.max_steps": 1})
    assert len(seen) == 6 and (seen[0] != seen[5]).flatten(1).any(1).sum() == 3  # half of the batch


def test_missing_weights_name_the_setting(tiny, tmp_path, files):
    with pytest.raises(UserError, match=r"--data\.augment\.stylizer\.decoder"):
        train("pacs/erm", "stylized", tiny, out=tmp_path, **{"data.augment.stylizer.encoder": files["encoder"]})
