"""StyleID on a tiny Stable Diffusion, built from configs, saved, and read by the real loading code."""

import math
import shutil
import sys
from functools import partial

import pytest
import torch
from PIL import Image

from benchmarks import style_textbook as textbook
from sagnet_rp import RandomProjection, Stylizer
from sagnet_rp.errors import UserError
from sagnet_rp.settings.style import StyleIDSettings
from sagnet_rp.stylization.styleid import DDIM, Injection, Recording, StyleID
from sagnet_rp.stylization.stylizer import load_diffusion

diffusers, transformers = pytest.importorskip("diffusers"), pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("no_grad")

CPU = torch.device("cpu")
SCHEDULE = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012, "steps_offset": 1}
ABAR = (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2).cumprod(0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Stable Diffusion 1.x's blocks and its PNDM scheduler, eight channels wide."""
    narrow = {"block_out_channels": (8,) * 4, "norm_num_groups": 2}
    words = {"<|startoftext|>": 0, "<|endoftext|>": 1}
    text = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        pipeline = diffusers.StableDiffusionPipeline(
            unet=diffusers.UNet2DConditionModel(64, cross_attention_dim=8, attention_head_dim=2, **narrow),
            vae=diffusers.AutoencoderKL(3, 3, ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4, **narrow),
            text_encoder=transformers.CLIPTextModel(
                transformers.CLIPTextConfig(vocab_size=2, bos_token_id=0, eos_token_id=1, **text)
            ),
            tokenizer=transformers.CLIPTokenizer(vocab=words, merges=[], model_max_length=77),
            scheduler=diffusers.PNDMScheduler(skip_prk_steps=True, **SCHEDULE),
            safety_checker=None,
            feature_extractor=None,
            requires_safety_checker=False,
        )
    pipeline.save_pretrained(path := tmp_path_factory.mktemp("diffusion"))
    return path


@pytest.fixture(scope="module")
def model(folder):
    return load_diffusion(str(folder), CPU)


def styleid(model, **settings):
    return StyleID(model, StyleIDSettings(steps=2, **settings), "float32")


def move(x, output, start, end, prediction):
    """The DDIM move between two timesteps, for the network's output at `start`."""
    signal, noise = ABAR[start].sqrt(), (1 - ABAR[start]).sqrt()
    e = output if prediction == "epsilon" else signal * output + noise * x
    return ABAR[end].sqrt() * (x - noise * e) / signal + (1 - ABAR[end]).sqrt() * e


def transcription(folder, content, style, initial):
    """Two steps of StyleID in float64, with hooks on the layers' own projections instead of processors."""
    pipeline = diffusers.StableDiffusionPipeline.from_pretrained(folder).to(torch.float64)
    prompt, kept = pipeline.encode_prompt("", CPU, 1, False)[0], {}

    def predict(x, t, role):
        def hook(key, _module, _inputs, output):
            if role != "output":
                kept[role, t, key] = output
                return output
            if key[1] == "to_q":  # the temperature multiplies the logits, which are linear in the queries
                return 1.5 * (0.75 * kept["content", t, key] + 0.25 * output)
            return kept["style", t, key]

        handles = [
            getattr(attention.transformer_blocks[0].attn1, name).register_forward_hook(partial(hook, (attention, name)))
            for block in pipeline.unet.up_blocks[2:]
            for attention in block.attentions
            for name in ("to_q", "to_k", "to_v")
        ]
        output = pipeline.unet(x, t, prompt).sample
        for handle in handles:
            handle.remove()
        return output

    def invert(image, role):
        x = 0.18215 * pipeline.vae.encode(2 * image.double() - 1).latent_dist.mean
        for start, end in [(0, 1), (1, 501)]:
            x = move(x, predict(x, end, role), start, end, "epsilon")
        return x

    x = initial(invert(content, "content"), invert(style, "style"))
    for start, end in [(501, 1), (1, 0)]:
        x = move(x, predict(x, start, "output"), start, end, "epsilon")
    return pipeline.vae.decode(x / 0.18215).sample / 2 + 0.5


@pytest.mark.parametrize("rp", [None, RandomProjection.preset("styleid").eval()])
def test_the_whole_method_against_a_transcription(folder, model, noise, error, rp):
    method, content, style = styleid(model), noise(1, 3, 64, 80), noise(1, 3, 72, 64) ** 3
    found = method.render(method.content(content), [(method.style(style), 1)], rp)
    assert error(found, transcription(folder, content, style, rp or textbook.adain)) < 1e-4


def test_injection_is_the_papers_formula(noise, error):
    q, own, k, v = (4 * noise(1, positions, 6) for positions in (5, 5, 7, 7))
    injection = Injection({(9, 6, "q"): own}, [({(9, 6, "k"): k, (9, 6, "v"): v}, 1)], gamma=0.3, temperature=2)
    blended = (0.3 * own + 0.7 * q).double()
    heads = [
        (2 * blended[..., head] @ k[..., head].double().mT / math.sqrt(3)).softmax(-1) @ v[..., head].double()
        for head in (slice(0, 3), slice(3, 6))
    ]
    assert error(injection(9, 6, 2, q, None, None), torch.cat(heads, dim=-1)) < 1e-6


def test_injecting_a_passs_own_projections_changes_nothing(model, noise, error):
    method, latent, recording = styleid(model), noise(1, 4, 8, 10), Recording(keep="qkv")
    untouched = model.unet(latent, 501, model.empty_prompt).sample
    method.predict(latent, 501, recording)
    own = partial(Injection, recording.record, [(recording.record, 1)], 0.75)
    assert error(method.predict(latent, 501, own(temperature=1)), untouched) < 1e-5
    assert error(method.predict(latent, 501, own(temperature=1.5)), untouched) > 1e-3
    assert torch.equal(model.unet(latent, 501, model.empty_prompt).sample, untouched)


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
def test_sampling_follows_the_scheduler_and_undoes_inversion(noise, error, prediction):
    scheduler = diffusers.DDIMScheduler(
        prediction_type=prediction, clip_sample=False, set_alpha_to_one=False, **SCHEDULE
    )
    ddim, latent, constant = DDIM(scheduler, 50), noise(1, 4, 3, 3).double(), noise(1, 4, 3, 3).double()
    assert error(ddim.sample(ddim.invert(latent, lambda *_: constant), lambda *_: constant), latent) < 1e-9

    def predict(x, t):
        return x.sin() * t / 1000 + constant

    expected = latent
    for t in scheduler.timesteps.tolist():
        expected = scheduler.step(predict(expected, t), t, expected).prev_sample
    assert error(ddim.sample(latent, predict), expected) < 1e-4


def test_a_saved_prediction_type_is_followed(folder, tmp_path, noise, error):
    shutil.copytree(folder, tmp_path / "v")
    diffusers.DDIMScheduler(prediction_type="v_prediction", **SCHEDULE).save_pretrained(tmp_path / "v" / "scheduler")
    x, v = noise(4).double(), noise(4).double()
    expected = move(move(x, v, 501, 1, "v"), v, 1, 0, "v")
    assert error(styleid(load_diffusion(str(tmp_path / "v"), CPU)).ddim.sample(x, lambda *_: v), expected) < 1e-5


def test_only_what_is_injected_is_kept(model, noise):
    method, image = styleid(model, layers=(7, 11)), noise(1, 3, 64, 64)
    for encoded, names in [(method.content(image), "q"), (method.style(image), "kv")]:
        assert set(encoded.rest) == {(t, layer, name) for t in (1, 501) for layer in (7, 11) for name in names}


def test_strength_zero_ignores_the_style(model, noise):
    method = styleid(model)
    content, first, second = method.content(noise(1, 3, 64, 64)), *(method.style(noise(1, 3, 64, 64)) for _ in "ab")
    assert torch.equal(method.render(content, [(first, 1)], None, 0), method.render(content, [(second, 1)], None, 0))


def test_a_folder_job_inverts_the_style_once(cli, folder, picture, tmp_path, monkeypatch):
    sizes, inversions, invert = {"a.png": (70, 67), "b/c.png": (9, 30)}, [], DDIM.invert
    for name, size in sizes.items():
        picture(f"in/{name}", size)
    Image.new("P", (40, 40), 7).save(tmp_path / "flat.gif")
    monkeypatch.setattr(DDIM, "invert", lambda *args: inversions.append(1) or invert(*args))
    files = ["--content", tmp_path / "in", "--style", tmp_path / "flat.gif", "--out", tmp_path / "out"]
    outcome = cli("stylize", *files, "--method", "styleid", "--styleid.model", folder, "--styleid.steps", 2, "--json")
    assert outcome.json["written"] == 2
    assert len(inversions) == 3
    for name, size in sizes.items():
        image = Image.open(tmp_path / "out" / name)
        assert image.size == size
        assert len(image.getcolors(10_000)) > 20


@pytest.mark.filterwarnings("ignore:The `local_dir_use_symlinks`")
def test_a_hub_name_is_read_from_the_hubs_cache(folder, model, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--tests--tiny", "0" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for call in ("socket.getaddrinfo", "socket.socket.connect"):
        monkeypatch.setattr(call, lambda *_, **__: pytest.fail("the network was used"))
    assert torch.equal(load_diffusion("tests/tiny", CPU).empty_prompt, model.empty_prompt)


def test_mistakes_are_named(model, tmp_path):
    with pytest.raises(UserError, match=r"--styleid\.model"):
        load_diffusion(str(tmp_path), CPU)
    with pytest.raises(UserError, match=r"styleid\.layers has 1,"):
        styleid(model, layers=(1,))


def test_without_the_extra_the_error_gives_the_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(UserError, match=r'pip install "sagnet-rp\[styleid\]"'):
        _ = Stylizer(method="styleid", styleid={"model": str(tmp_path)}).loaded
