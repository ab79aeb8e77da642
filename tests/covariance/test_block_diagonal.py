import numpy as np
import pytest
from scipy import stats

import gaussjax as gj
from tests import reference
from tests.helpers import KEY, assert_close, covariance, make_block_matrix, make_covariance_and_matrix


def test_more_coordinates_than_the_dense_limit(rng):
    blocks, x = covariance(rng, 4, (10_000,)), rng.standard_normal((10_000, 4))
    g = gj.Gaussian(np.zeros(40_000), gj.BlockDiagonal(blocks))
    distance = np.sum(x * np.linalg.solve(blocks, x[..., None])[..., 0])
    assert_close(g.log_prob(x.ravel()), -(distance + np.linalg.slogdet(2 * np.pi * blocks)[1].sum()) / 2, 1e-6)
    assert_close(g.marginal([5, 4]).covariance_matrix, blocks[1, 1::-1, 1::-1])
    assert g.sample(KEY).shape == (40_000,) and gj.kl_divergence(g, g) < 1e-2


@pytest.mark.parametrize("structure", ["Diagonal", "LowRank", "Semidefinite"])
@pytest.mark.sweep
def test_blocks_of_any_structure(structure, rng):
    (blocks, matrices), other = make_covariance_and_matrix(structure, rng, 3, (2,)), covariance(rng, 3, (2,))
    x, mask, matrix = rng.standard_normal(6), np.arange(6) % 4 > 0, make_block_matrix(matrices)
    g, q = gj.Gaussian(np.zeros(6), gj.BlockDiagonal(blocks)), gj.Gaussian(x, gj.BlockDiagonal(other))
    assert_close(g.log_prob(x, mask), reference.log_prob(np.zeros(6), matrix, x, mask))
    assert_close(g.impute(x, mask), reference.condition_masked(np.zeros(6), matrix, x, mask)[0])
    assert_close(gj.kl_divergence(g, q), reference.kl(np.zeros(6), matrix, x, make_block_matrix(other)))


@pytest.mark.slow
def test_fit_equals_the_sample_blocks(rng):
    x = stats.multivariate_normal(np.arange(6), covariance(rng, 6)).rvs(50, rng)
    fit = gj.fit(gj.Gaussian(np.zeros(6), gj.BlockDiagonal(np.tile(np.eye(2), (3, 1, 1)))), x)
    assert fit.converged
    assert_close(fit.model.covariance_matrix, np.cov(x.T, ddof=0) * np.kron(np.eye(3), np.ones((2, 2))), 2e-3)


@pytest.mark.parametrize(
    "blocks, message",
    [
        (np.eye(2), r"blocks must have shape \(..., k, b, b\)"),
        (np.ones((2, 2, 3)), "blocks must be square"),
        ([np.eye(2), np.ones((2, 2))], r"blocks\[1\] is not positive definite"),
    ],
)
def test_errors_name_the_block(blocks, message):
    with pytest.raises(ValueError, match=message):
        gj.BlockDiagonal(blocks)
