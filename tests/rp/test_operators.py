import math

import numpy as np
import pytest
import scipy.sparse.linalg
import scipy.stats
import torch

from sagnet_rp.rp import RandomProjection, kurtosis, matrices, operators
from sagnet_rp.rp.operators import FourierOperator

MATRICES = ["gaussian", "binary", "bipolar", "ternary", "fourier"]


def operator(size, dtype=torch.float64, **settings):
    return RandomProjection.preset("paper", **settings).project(torch.zeros(1, 1, size, dtype=dtype)).operator


def test_gaussian_entries_are_standard_normal():
    matrix = operator(200).dense()
    assert matrix.shape == (160, 200)
    assert scipy.stats.kstest(matrix.flatten(), "norm").pvalue > 0.01


@pytest.mark.parametrize(("matrix", "values"), [("bipolar", [-1, 1]), ("ternary", [-1, 0, 1])])
def test_discrete_entries_are_equally_likely(matrix, values):
    found, counts = operator(200, matrix=matrix).dense().unique(return_counts=True)
    assert found.tolist() == values
    assert scipy.stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize("size", [1, 4, 50, 400])
def test_binary_columns_hold_root_m_ones_in_uniform_places(size):
    matrix = operator(size, matrix="binary").dense()
    assert set(matrix.unique().tolist()) <= {0, 1}
    assert (matrix.sum(0) == round(math.sqrt(len(matrix)))).all()
    assert size == 1 or scipy.stats.chisquare(matrix.sum(1)).pvalue > 0.01


@pytest.mark.parametrize("matrix", MATRICES)
def test_unit_rows(matrix):
    lengths = operator(90, matrix=matrix, unit_rows=True).dense().norm(dim=1)
    np.testing.assert_allclose(lengths, 1, rtol=1e-6)


@pytest.mark.parametrize(("rate", "size", "rows"), [(0.8, 99, 79), (0.29, 100, 29), (1, 7, 7), (0.1, 3, 1)])
def test_the_rate_is_rounded_down(rate, size, rows):
    assert operator(size, rate=rate).shape == (rows, size)


@pytest.mark.parametrize("size", [1, 2, 3, 16, 97, 210])
@pytest.mark.parametrize("rate", [0.8, 1])
def test_fourier_rows_are_orthonormal_for_any_size(size, rate):
    matrix = operator(size, matrix="fourier", rate=rate).dense()
    torch.testing.assert_close(matrix @ matrix.T, torch.eye(len(matrix), dtype=torch.float64))


@pytest.mark.parametrize("size", [6, 7])
def test_fourier_rows_are_cosines_and_sines_times_signs(size):
    signs = torch.tensor([1.0, -1, -1, 1, -1, 1, 1])[:size].double()
    angles = 2 * np.pi * np.arange(size) / size
    waves = [np.ones(size)] + [wave for k in (1, 2, 3) for wave in (np.cos(k * angles), -np.sin(k * angles))]
    expected = np.array([wave / np.linalg.norm(wave) for wave in waves[:size]]) * signs.numpy()
    found = FourierOperator(signs, torch.arange(size), torch.ones(size), torch.device("cpu"), torch.float64).dense()
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_fourier_projections_mean_is_spread_over_the_image():
    pattern = operator(4096, matrix="fourier").adjoint(torch.ones(1, 1, 3276, dtype=torch.float64))
    assert pattern.abs().max() < 5 * pattern.std()


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize(("dtype", "onednn"), [(torch.float32, True), (torch.float32, False), (torch.float64, False)])
def test_products_are_those_of_the_dense_matrix(matrix, dtype, onednn, features, error, monkeypatch):
    monkeypatch.setattr(operators, "PREFER_ONEDNN", onednn and torch.backends.mkldnn.is_available())
    monkeypatch.setattr(FourierOperator, "BLOCK", 2000)
    a = operator(331, dtype, matrix=matrix, unit_rows=True)
    x, y = features(3, 13, 331, dtype=dtype), features(3, 13, 264, dtype=dtype)
    tolerance = 20 * torch.finfo(dtype).eps
    assert error(a.apply(x), x.double() @ a.dense().double().T) < tolerance
    assert error(a.adjoint(y), y.double() @ a.dense().double()) < tolerance
    assert error(a.column_norms(), a.dense().norm(dim=0)) < (0.05 if matrix == "fourier" else tolerance)


def test_a_large_sparse_batch_is_multiplied_image_by_image(features):
    a, x = operator(4096, matrix="binary"), features(80, 2, 4096)
    assert torch.equal(a.apply(x)[-3:], a.apply(x[-3:]))


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("size", [30, 400])
def test_lipschitz_is_the_largest_eigenvalue(matrix, size):
    a = operator(size, matrix=matrix)
    assert a.lipschitz == pytest.approx(float(torch.linalg.eigvalsh(a.dense().T @ a.dense())[-1]), rel=1e-5)


@pytest.mark.parametrize("settings", [{}, {"matrix": "ternary", "unit_rows": True}])
def test_the_closed_form_for_large_matrices_is_within_two_percent(settings):
    a = operator(math.ceil(matrices.ASYMPTOTIC_ROWS / 0.8), torch.float32, **settings)
    largest = scipy.sparse.linalg.svds(a.dense().numpy(), k=1, tol=0.03, random_state=0)[1][0] ** 2
    assert a.lipschitz == pytest.approx(largest, rel=0.02)


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("unit_rows", [False, True])
@pytest.mark.parametrize("style_size", [150, 1800])
def test_size_gives_no_gain(matrix, unit_rows, style_size, features):
    """A style with the content's distribution, at another size, projects to the content's distribution."""
    rp = RandomProjection.preset("paper", matrix=matrix, unit_rows=unit_rows)
    content = rp.project(features(1, 1, 64 * 600).view(1, 64, 600))
    style = rp.project(features(1, 1, 64 * style_size).view(1, 64, -1), like=content)
    assert float(style.values.std() / content.values.std()) == pytest.approx(1, abs=0.12)
    if matrix == "binary":
        assert float(style.values.mean() / content.values.mean()) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("unit_rows", [False, True])
def test_a_style_with_fewer_rows_than_ones_a_column_keeps_its_mean(unit_rows):
    rp = RandomProjection.preset("paper", matrix="binary", unit_rows=unit_rows)
    content = rp.project(torch.ones(1, 1, 900))
    style = rp.project(torch.ones(1, 1, 4), like=content)
    assert float(style.values.mean() / content.values.mean()) == pytest.approx(1, abs=0.02)


def test_kurtosis_is_scipys(features):
    maps = features(2, 3, 9, 9)
    np.testing.assert_allclose(kurtosis(maps), scipy.stats.kurtosis(maps.flatten(2), axis=2, fisher=False))
    assert kurtosis(torch.full((1, 1, 7, 3), 0.1)).isnan().all()


@pytest.mark.parametrize("matrix", ["gaussian", "bipolar", "ternary", "fourier"])
def test_projection_makes_sparse_channels_gaussian(matrix, features):
    before, after = RandomProjection.preset("paper", matrix=matrix).kurtosis(features(1, 32, 24, 24) ** 2)
    assert before.median() > 10
    assert after.median() == pytest.approx(3, abs=0.25)
