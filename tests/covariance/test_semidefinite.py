import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import stats

import gaussjax as gj
from tests import reference
from tests.helpers import KEY, assert_close, moments


@pytest.mark.slow
def test_density_equals_scipy(dtype, rng):
    root, mean = rng.standard_normal((5, 3)), rng.standard_normal(5)
    peer = stats.multivariate_normal(mean, root @ root.T, allow_singular=True)
    x = mean + rng.standard_normal((4, 3)) @ root.T
    x[0, 2] += 0.01
    for cov in (gj.Semidefinite(root @ root.T), gj.Semidefinite.from_root(root)):
        g = gj.Gaussian(mean, cov)
        assert_close((g.log_prob(x), g.entropy()), (peer.logpdf(x), peer.entropy()))


@pytest.mark.sweep
def test_samples_are_in_the_support_at_any_scale(dtype, rng):
    scales = 10.0 ** rng.uniform(-8, 8, (40, 6))
    root = scales[..., None] * rng.standard_normal((40, 6, 3))
    g = gj.Gaussian(1e3 * scales, gj.Semidefinite(root @ root.mT))
    assert (g.cov.rank() == 3).all()
    assert np.isfinite(g.log_prob(g.sample(KEY, (50,)))).all()


@pytest.mark.sweep
def test_conditioning_on_redundant_coordinates(dtype, rng):
    a, b, c = rng.standard_normal((3, 3))
    root = np.stack([a, b, a - 2 * b, c, a + b])
    g = gj.Gaussian(np.zeros(5), gj.Semidefinite.from_root(root))
    given = g.condition([0, 1, 2], [1, 2, -3])
    mean, cov = reference.condition(np.zeros(5), root @ root.T, [0, 1], np.array([1, 2]))
    assert_close(moments(given), (mean[1:], cov[1:, 1:]))
    assert given.variance[1] == 0 and given.cov.rank() == 1
    with pytest.raises(ValueError, match="off the support"):
        g.condition([0, 1, 2], [1, 2, 0])


@pytest.mark.sweep
def test_mle_of_collinear_and_constant_columns(dtype, rng):
    x = rng.standard_normal((30, 2)) @ np.array([[1, 0, 3, 0], [0, 1, -1, 0]]) + 0.1
    g = gj.mle(x, gj.Semidefinite)
    peer = stats.multivariate_normal(x.mean(0), np.cov(x.T, ddof=0), allow_singular=True)
    assert_close(g.log_prob(x), peer.logpdf(x))


@pytest.mark.slow
def test_derivatives_at_constant_rank(x64, rng):
    def density(root, z):
        return gj.Gaussian(jnp.zeros(3), gj.Semidefinite.from_root(root)).log_prob(root @ z)

    check_grads(jax.jit(density), (rng.standard_normal((3, 2)), rng.standard_normal(2)), order=1, eps=1e-6)


def test_a_singular_dense_result_has_moments_but_no_density():
    g = gj.Gaussian([0, 0], [[2, 0.5], [0.5, 1]]).affine([[1, 0.3], [3, 0.9]])
    assert_close(g.variance, [2.39, 21.51])
    with pytest.raises(ValueError, match="singular"):
        g.log_prob([1, 3])
    assert np.isnan(jax.jit(gj.Gaussian.log_prob)(g, np.array([1.0, 3])))
