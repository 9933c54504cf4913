import numpy as np
import pytest
import torch
from sklearn.linear_model import Lasso, orthogonal_mp

from sagnet_rp.errors import UserError
from sagnet_rp.rp import RandomProjection
from sagnet_rp.rp.solvers import fista, linear_map, omp, threshold_bound

MATRICES = ["gaussian", "binary", "bipolar", "ternary", "fourier"]


def projected(x, **settings):
    projection = RandomProjection.preset("paper", **settings).project(x)
    return projection.operator, projection.values


def sparse_signals(k, dtype=torch.float64):
    generator = np.random.default_rng(0)
    x = np.zeros((6, 128))
    for row in x:
        row[generator.choice(128, k, replace=False)] = generator.choice([-1, 1], k) * generator.uniform(1, 3, k)
    return torch.tensor(x, dtype=dtype).view(2, 3, 128)


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("gram", [False, True])
def test_converged_fista_is_scikit_learns_lasso(matrix, gram, features):
    a, y = projected(features(1, 3, 40), matrix=matrix, unit_rows=True)
    lasso = Lasso(alpha=0.3 / a.shape[0], fit_intercept=False, tol=1e-13, max_iter=100_000).fit(a.dense(), y[0].T)
    np.testing.assert_allclose(fista(a, y, 0.3, 3000, gram=gram)[0], lasso.coef_, atol=5e-4)


@pytest.mark.parametrize("matrix", MATRICES[:4])
@pytest.mark.parametrize("gram", [False, True])
def test_omp_is_scikit_learns(matrix, gram, features, monkeypatch):
    monkeypatch.setattr("sagnet_rp.rp.solvers.WORKSPACE_BYTES", 5000)  # several blocks of rows
    a, y = projected(features(2, 3, 60), matrix=matrix)
    lengths = a.dense().norm(dim=0).numpy()  # scikit-learn expects columns of unit length
    expected = orthogonal_mp(a.dense().numpy() / lengths, y.flatten(0, 1).T.numpy(), n_nonzero_coefs=12).T / lengths
    np.testing.assert_allclose(omp(a, y, 12, gram=gram).flatten(0, 1), expected, atol=1e-9)


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize(
    ("settings", "tolerance"), [({"solver": "omp", "sparsity": 0.3}, 1e-5), ({"penalty": 0.004, "steps": 900}, 0.01)]
)
def test_a_sparse_signal_is_recovered_from_half_as_many_measurements(matrix, settings, tolerance, error):
    x = sparse_signals(5, torch.float32)
    rp = RandomProjection.preset("paper", matrix=matrix, unit_rows=True, rate=0.5, **settings)
    projection = rp.project(x)
    assert error(rp.reconstruct(projection.values, projection), x) < tolerance


def test_omp_stops_adding_atoms_once_a_row_is_explained():
    a, y = projected(sparse_signals(4))
    assert ((omp(a, y, 60) != 0).sum(-1) == 4).all()


def test_omp_refuses_to_be_trained_through(features):
    x = features(1, 2, 30).requires_grad_()
    with pytest.raises(UserError, match="no gradient"):
        RandomProjection.preset("paper", solver="omp")(x, x)


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("steps", [1, 2, 10, 50])
def test_the_linear_map_is_fista_without_the_penalty(matrix, steps, features, error):
    a, y = projected(features(2, 3, 50), matrix=matrix)
    assert error(y @ linear_map(a, steps).T, fista(a, y, 0, steps)) < 1e-12


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("steps", [1, 10, 50])
@pytest.mark.parametrize("warm", [False, True])
def test_the_penalty_moves_no_row_beyond_the_bound(matrix, steps, warm, features):
    x = features(2, 8, 80)
    a, y = projected(x, matrix=matrix)
    start = 2 * x if warm else None
    moved = (fista(a, y, 0.05, steps, start) - fista(a, y, 0, steps, start)).square().mean(-1).sqrt()
    bound = threshold_bound(a, 0.05, steps)
    assert 0.02 * bound < moved.max() <= bound * (1 + 1e-9)
