import copy
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from sagnet_rp.errors import UserError
from sagnet_rp.matching import adain, efdm
from sagnet_rp.rp import RandomProjection, reconstruction
from sagnet_rp.rp.matrices import DrawAhead
from sagnet_rp.settings.rp import PRESETS

MATRICES = ["gaussian", "binary", "bipolar", "ternary", "fourier"]
FORMS = [
    {"preset": "paper"},
    {"preset": "efdm", "steps": 5},
    {"preset": "fast"},
    {"preset": "fast", "groups": 3},
    {"preset": "paper", "matrix": "binary", "unit_rows": True, "warm_start": True},
    {"preset": "paper", "matrix": "binary", "warm_start": True, "solver": "linear", "bank": 4},
    {"preset": "paper", "warm_start": True, "solver": "linear", "groups": 2, "bank": 4},
]
forms = pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form.values())))


def build(form, **more):
    overrides = form | more
    return RandomProjection.preset(overrides.pop("preset"), **overrides)


@forms
def test_gradcheck_with_adain(form, features):
    rp = build(form)
    pair = (features(2, 2, 3, 4) + 0.1).requires_grad_(), features(2, 2, 5, 3, seed=1).requires_grad_()
    assert torch.autograd.gradcheck(lambda c, s: rp(c, s, adain, draw=3), pair, fast_mode=True)


def test_efdm_passes_its_gradient_straight_through_the_projection(features):
    """With a square orthonormal A, reconstruction is A^T, so the content's gradient is A^T A = 1 times upstream."""
    content, upstream = features(1, 2, 5, 5).requires_grad_(), features(1, 2, 5, 5, seed=2)
    rp = RandomProjection.preset("fast", rate=1, warm_start=False)
    rp(content, features(1, 2, 6, 6, seed=1), efdm).backward(upstream)
    torch.testing.assert_close(content.grad, upstream)


@pytest.mark.parametrize("form", [*FORMS, {"preset": "paper", "solver": "omp"}], ids=str)
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("matcher", [adain, efdm])
def test_an_image_does_not_depend_on_its_batch(form, training, matcher, features):
    content, style = features(4, 3, 6, 6), features(4, 3, 6, 6, seed=1)
    content[1:] *= 1000
    rp = build(form).train(training)
    torch.testing.assert_close(rp(content, style, matcher, 7)[:1], rp(content[:1], style[:1], matcher, 7))


@forms
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_is_close_and_does_not_overflow(form, dtype, features, error):
    content = (1000 * features(2, 4, 9, 9, dtype=torch.float32)).requires_grad_()
    style = 4000 * features(2, 4, 9, 9, seed=1, dtype=torch.float32)
    rp = build(form)
    exact = rp(content, style, draw=0)
    with torch.autocast("cpu", dtype=dtype):
        mixed = rp(content, style, draw=0)
        (gradient,) = torch.autograd.grad(mixed, content, style)
        assert rp(content.to(dtype), style.to(dtype)).dtype == dtype
    assert mixed.dtype == torch.float32
    assert error(mixed, exact) < 0.01
    assert error(gradient, torch.autograd.grad(exact, content, style)[0]) < 0.03


@forms
def test_the_memory_format_is_kept_and_changes_nothing(form, features):
    x, rp = features(2, 3, 5, 6), build(form).eval()
    result = rp(x.contiguous(memory_format=torch.channels_last), x.flip(0))
    assert result.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(result, rp(x, x.flip(0)))


@forms
def test_a_result_is_a_function_of_seed_and_draw(form, features):
    content, style = features(2, 3, 15, 15), features(2, 3, 15, 15, seed=1)
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()
    used = build(form, seed=1)
    results = [used(content, style, draw=draw) for draw in (0, 1, 2, 1, 1)]
    assert torch.equal(results[-1], build(form, seed=1)(content, style, draw=1))  # a cold cache, as after a resume
    assert not torch.allclose(results[0], results[1])
    assert not torch.allclose(results[1], build(form, seed=2)(content, style, draw=1))
    assert torch.equal(torch_state, torch.get_rng_state())
    np.testing.assert_equal(numpy_state, np.random.get_state())


def test_training_varies_resumes_from_the_state_dict_and_evaluation_is_fixed(features):
    x, rp, resumed = features(2, 3, 6, 6), RandomProjection(), RandomProjection()
    first = rp(x, x)
    resumed.load_state_dict(rp.state_dict())
    second = rp(x, x)
    assert not torch.allclose(first, second)
    assert torch.equal(second, resumed(x, x))
    rp.eval()
    assert torch.equal(rp(x, x), rp(x, x))


def test_activation_checkpointing_needs_a_named_draw(features):
    rp, content, style = RandomProjection(), features(2, 3, 4, 4).requires_grad_(), features(2, 3, 4, 4, seed=1)

    def gradient(result):
        return torch.autograd.grad(result.square().sum(), content)

    repeated = checkpoint(rp, content, style, draw=5, use_reentrant=False)
    torch.testing.assert_close(gradient(repeated), gradient(rp(content, style, draw=5)))
    with pytest.raises(UserError, match="draw=step"):
        gradient(checkpoint(rp, content, style, use_reentrant=False))


def test_a_bank_holds_that_many_matrices_and_fresh_ones_are_not_kept(features):
    x = features(1, 2, 6, 6)
    banked, fresh = RandomProjection.preset("paper", bank=3, steps=1), RandomProjection.preset("paper")
    assert len({banked(x, x).sum().item() for _ in range(9)}) == 3
    assert len({fresh(x, x).sum().item() for _ in range(9)}) == 9
    assert (banked.cache.nbytes, fresh.cache.nbytes) == (3 * 28 * 36 * 8, 0)
    assert copy.deepcopy(banked).cache.nbytes == 0


def test_the_cache_stays_within_its_bound(features):
    rp = RandomProjection.preset("styleid", steps=5, cache_gb=1e-4).eval()
    x = features(1, 64, 40)
    first = rp(x, x)
    for size in range(30, 130, 10):
        rp(features(1, 64, size), x)
        assert rp.cache.nbytes <= 1e5
    assert torch.equal(rp(x, x), first)
    assert rp.cache.nbytes > 0


@pytest.mark.parametrize(("channels", "reuse", "maps"), [(4, 1, 0), (4, 8, 0), (4, 100, 1), (400, 1, 1)])
def test_the_linear_map_is_computed_once_and_only_when_it_repays(channels, reuse, maps, features, monkeypatch):
    computed, linear_map = [], reconstruction.linear_map
    monkeypatch.setattr(reconstruction, "linear_map", lambda *args: computed.append(args) or linear_map(*args))
    rp, x = RandomProjection.preset("paper", solver="linear", reuse=reuse).eval(), features(1, channels, 200)
    for _ in range(3):
        rp(x, x)
    assert len(computed) == maps


def test_the_penalty_is_dropped_only_for_images_where_that_is_within_the_tolerance(features, error):
    x = features(2, 64, 24, 24) * torch.tensor([1, 0.003]).view(2, 1, 1, 1)
    exact = RandomProjection.preset("paper", tolerance=0).eval()(x, x)
    linear = RandomProjection.preset("paper", solver="linear").eval()(x, x)
    found = RandomProjection.preset("paper").eval()(x, x)
    assert 1e-6 < error(found[0], exact[0]) < 0.01
    assert error(found[1], exact[1]) < 1e-12
    assert error(linear[1], exact[1]) > 0.05


def test_a_matrix_cached_in_inference_mode_can_be_trained_through(features):
    rp, x = RandomProjection.preset("fast").eval(), features(2, 2, 5, 5)
    with torch.inference_mode():
        rp(x, x)
    leaf = x.clone().requires_grad_()
    rp(leaf, leaf.flip(0)).sum().backward()
    assert leaf.grad.abs().sum() > 0


@forms
def test_training_reads_nothing_back_from_the_device(form, features):
    class Forbid(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags), func
            return func(*args, **kwargs or {})

    rp, x = build(form, bank=1), features(4, 8, 6, 6).requires_grad_()
    rp(x, x)  # matrices are drawn on the host, where reading is free
    with Forbid():
        rp(x, x.flip(0)).sum().backward()
        with pytest.raises(AssertionError):
            x.sum().item()


@pytest.mark.parametrize("name", [name for name in PRESETS if name != "fast"])
@pytest.mark.parametrize("large", [0, 1])
def test_a_matrix_beyond_the_limit_is_refused_with_the_setting_that_works(name, large):
    pair = [torch.ones(1, 1, 20, 20)] * 2
    pair[large] = torch.ones(1, 1, 512, 512)
    rp = RandomProjection.preset(name).eval()
    with pytest.raises(UserError, match=r"262,144 entries needs .* GB.*--rp fast"):
        rp(*pair)
    assert rp.cache.nbytes == 0
    assert RandomProjection.preset("fast")(*pair).isfinite().all()


@pytest.mark.parametrize("bad", [torch.ones(4, 4), torch.ones(1, 2, 0, 3), torch.ones(1, 2, 3, dtype=torch.uint8)])
def test_what_is_no_feature_map_is_refused(bad):
    with pytest.raises(UserError, match=r"\(B, C, H, W\)"):
        RandomProjection()(bad, bad)


@pytest.mark.parametrize("name", ["paper", "fast"])
def test_channels_that_do_not_pair_are_refused(name):
    with pytest.raises(UserError, match="must agree"):
        RandomProjection.preset(name)(torch.ones(1, 2, 3, 3), torch.ones(1, 3, 3, 3))


@st.composite
def awkward_maps(draw, batch):
    shape = (batch, 3, draw(st.integers(1, 4)), draw(st.integers(1, 4)))
    maps = torch.randn(shape, generator=torch.Generator().manual_seed(draw(st.integers(0, 99)))).relu()
    maps[:, 0], maps[:, 1] = 0, draw(st.sampled_from([1e-30, 0.1, 1, -5e3]))
    return maps.roll(draw(st.integers(0, 2)), dims=1)


@settings(max_examples=250)
@given(
    st.integers(1, 2).flatmap(lambda batch: st.tuples(awkward_maps(batch), awkward_maps(batch))),
    st.fixed_dictionaries(
        {
            "matrix": st.sampled_from(MATRICES),
            "solver": st.sampled_from(["fista", "linear", "omp"]),
            "groups": st.sampled_from([1, 1, 2, 5, 256]),
            "rate": st.sampled_from([0.1, 0.8, 1]),
            "unit_rows": st.booleans(),
            "warm_start": st.booleans(),
            "seed": st.integers(-5, 5),
        }
    ),
    st.sampled_from([adain, efdm]),
)
def test_awkward_input_gives_finite_results_or_a_clear_error(pair, overrides, matcher):
    rp = RandomProjection.preset("paper", **overrides)
    content, style = (maps.requires_grad_(overrides["solver"] != "omp") for maps in pair)
    if overrides["groups"] > min(max(1, int(overrides["rate"] * maps[0, 0].numel())) for maps in pair):
        with pytest.raises(UserError, match=r"rp\.groups is .* use at most"):
            rp(content, style, matcher)
        return
    result = rp(content, style, matcher)
    assert result.shape == content.shape
    assert result.isfinite().all()
    if result.requires_grad:
        assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(result.sum(), (content, style)))


def test_the_example_in_the_docs_trains():
    page = (Path(__file__).parents[2] / "docs" / "random-projection.md").read_text()
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    layer, x = names["RandomStyle"](), torch.rand(6, 4, 8, 8, requires_grad=True)
    layer(x).square().sum().backward()
    assert x.grad.isfinite().all()
    assert layer.eval()(x) is x


@pytest.mark.cuda
@forms
def test_cuda_agrees_with_the_cpu(form, features, error):
    content, style = features(2, 8, 9, 9, dtype=torch.float32), features(2, 8, 7, 9, seed=1, dtype=torch.float32)
    rp = build(form)
    assert error(rp(content.cuda(), style.cuda(), draw=1).cpu(), rp(content, style, draw=1)) < 1e-4


def test_matrices_are_drawn_ahead_once_each_and_a_wrong_guess_changes_none():
    drawn, ahead = [], DrawAhead()

    def draw(kind, number):
        drawn.append(number)
        return kind, number

    calls = [("a", 2), ("a", 6), ("a", 6), ("a", 10), ("a", 14), ("b", 18), ("b", 0), ("b", 1)]
    assert [ahead.get(kind, number, partial(draw, kind)) for kind, number in calls] == calls
    assert drawn[:10] == [2, 3, 6, 10, 14, 18, 18, 22, 0, 1]
    assert copy.deepcopy(ahead).get("c", 1, partial(draw, "c")) == ("c", 1)
