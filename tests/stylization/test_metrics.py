"""`style-metrics`, on random weights in the shapes of the real files."""

from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
import torchmetrics.functional.image as torchmetrics_image
import torchvision
from torch.nn.functional import mse_loss, normalize

from benchmarks import style_textbook as textbook
from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import file_sha256
from sagnet_rp.files.images import read_image
from sagnet_rp.stylization.images import as_tensor
from sagnet_rp.stylization.manifest import find_triples
from sagnet_rp.stylization.metrics import fid, fid_infinity

pytestmark = pytest.mark.usefixtures("no_grad")


def tensor(path):
    return as_tensor(read_image(Path(path))).double()


def textbook_fid(a, b):
    c1, c2 = np.cov(a.numpy().T), np.cov(b.numpy().T)
    return float((a.mean(0) - b.mean(0)).square().sum() + np.trace(c1 + c2 - 2 * scipy.linalg.sqrtm(c1 @ c2).real))


def textbook_lpips(features, a, b):
    linear = torch.load(Path(torchmetrics_image.__file__).parent / "lpips_models" / "alex.pth", map_location="cpu")
    shift, scale = torch.tensor([[-0.030, -0.088, -0.188], [0.458, 0.448, 0.450]]).view(2, 1, 3, 1, 1)
    x, total = (2 * torch.cat([a, b]) - 1 - shift) / scale, 0
    for level, stop in enumerate((2, 5, 8, 10, 12)):
        first, second = normalize(features[:stop](x), dim=1)
        total += (linear[f"lin{level}.model.1.weight"][0] * (first - second) ** 2).sum(0).mean()
    return float(total)


def test_fid_is_the_formula_also_for_repeated_styles(noise):
    a, b = noise(60, 8).double().cumsum(1), noise(60, 8).double()
    assert fid(a, b) == pytest.approx(textbook_fid(a, b), rel=1e-9)
    assert fid(a, b[:3].repeat(20, 1)) == pytest.approx(textbook_fid(a, b[:3].repeat(20, 1)), rel=1e-6)
    assert fid(a, a) == pytest.approx(0, abs=1e-9)


def test_fid_infinity_removes_the_bias_of_a_finite_sample(noise):
    a, b = noise(1500, 64), noise(1500, 64)
    assert fid_infinity(a, b) == fid(a, b)
    assert abs(fid_infinity(a, b, smallest=300)) < 0.2 * fid(a, b)


def test_vgg_distances_of_a_folder_job(cli, stylize, nets, picture, tmp_path):
    content, style = picture("c.png"), picture("s.png", (40, 40))
    stylize(content, style, tmp_path / "out")
    result = cli("style-metrics", tmp_path / "out", "--encoder", nets.encoder_file, "--json").json
    out, c, s = (textbook.levels(nets.vgg, tensor(path)) for path in (tmp_path / "out" / "c.png", content, style))

    def gram(x):
        return torch.einsum("bchw,bdhw->cd", x, x) / x[0, 0].numel()

    def apart(statistic):
        return float(sum(mse_loss(statistic(a), statistic(b)) for a, b in zip(out, s, strict=True)))

    expected = {
        "content": float(mse_loss(out[-1], c[-1])),
        "structure": float(mse_loss(textbook.norm(out[-1]), textbook.norm(c[-1]))),
        "style": apart(textbook.mu) + apart(textbook.sigma),
        "gram": apart(gram),
    }
    assert result["scores"] == pytest.approx(expected, rel=1e-3)
    assert result["networks"]["encoder"]["sha256"] == file_sha256(nets.encoder_file)


def test_lpips_fid_and_artfid(cli, nets, picture, tmp_path):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        alexnet = torchvision.models.AlexNet(num_classes=1).features
        inception = torchvision.models.Inception3(aux_logits=False, init_weights=False).eval()
        inception.fc = torch.nn.Identity()
        for weight in inception.parameters():
            if weight.ndim == 4:
                torch.nn.init.kaiming_normal_(weight)
    torch.save(alexnet.state_dict(prefix="features.") | {"classifier.1.bias": torch.ones(9)}, tmp_path / "alexnet.pth")
    heads = {"fc1.weight": torch.ones(9, 2048), "AuxLogits2.fc.bias": torch.ones(9)}
    torch.save(inception.state_dict() | heads, tmp_path / "art_inception.pth")
    out, content, style = ([picture(f"{role}/{i}.png", (80, 76)) for i in range(2)] for role in "ocs")
    command = ["style-metrics", tmp_path / "o", "--content", tmp_path / "c", "--style", tmp_path / "s", "--json"]
    command += ["--encoder", nets.encoder_file, "--alexnet", tmp_path / "alexnet.pth", "--inception"]
    result = cli(*command, tmp_path / "art_inception.pth").json

    lpips = np.mean([textbook_lpips(alexnet.double(), tensor(a), tensor(b)) for a, b in zip(out, content, strict=True)])
    a, b = (inception(torch.cat([tensor(path) for path in paths]).float()).double() for paths in (out, style))
    u, v = a[0] - a[1], b[0] - b[1]  # two images have the covariance u u^T / 2
    distance = float((a.mean(0) - b.mean(0)).square().sum() + (u @ u + v @ v) / 2 - (u @ v).abs())
    scores = [result["scores"][name] for name in ("lpips", "fid", "artfid")]
    assert scores == pytest.approx([lpips, distance, (1 + lpips) * (1 + distance)], rel=1e-3)
    assert set(result["networks"]) == {"encoder", "alexnet", "inception"}
    assert "looks like torchvision's AlexNet" in cli(*command, tmp_path / "alexnet.pth").err


def test_other_tools_outputs_are_paired_by_name_or_by_order(picture, tmp_path):
    for name in ("c/a", "c/b", "s/x", "s/y", "s/z", "o/a_stylized_z", "o/b_stylized_x", "p/1", "p/2"):
        picture(f"{name}.png")

    def pairs(stylized, style):
        return [t.content.stem + t.style.stem for t in find_triples(tmp_path / stylized, tmp_path / "c", style)]

    assert pairs("o", tmp_path / "s") == ["az", "bx"]
    assert pairs("p", tmp_path / "s" / "y.png") == ["ay", "by"]
    with pytest.raises(UserError, match="equal counts"):
        pairs("p", tmp_path / "s")
    with pytest.raises(UserError, match="--content and --style"):
        find_triples(tmp_path / "p", None, None)
