"""Inputs that break other libraries. The expected values come from float64 or mpmath."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import KEY, assert_close, moments

COV = np.array([[2, 0.5], [0.5, 1]])


def make_zero_mean_gaussian(cov):
    return gj.Gaussian(np.zeros(cov.dim if isinstance(cov, gj.Covariance) else len(cov)), cov)


def test_a_kernel_matrix_singular_in_float32():
    t = np.arange(12) / 11
    cov = np.exp(-((t - t[:, None]) ** 2) / 2)
    with pytest.raises(ValueError, match="Semidefinite"):
        make_zero_mean_gaussian(cov)
    g = make_zero_mean_gaussian(gj.Semidefinite(cov))
    assert np.isfinite(g.sample(KEY, (100,))).all()
    assert_close(g.affine(np.eye(12)[:1] - np.eye(12)[11:]).variance, [0.78694], 1e-4)


def test_low_rank_with_zero_noise(dtype):
    factor = [[1], [2], [-1]]
    with pytest.raises(ValueError, match=r"noise_variance\[0\] is a zero variance"):
        make_zero_mean_gaussian(gj.LowRank(factor, [0, 0.5, 0.25])).log_prob([1, 1, 0])
    samples = make_zero_mean_gaussian(gj.LowRank(factor, 0)).sample(KEY, (5,))
    assert_close(samples, np.asarray(samples)[:, :1] * np.array([1, 2, -1]))


def test_built_under_vmap(dtype):
    g = jax.vmap(lambda mean: gj.Gaussian(mean, [[4]]))(jnp.array([[-1.0], [0], [3]]))
    assert g.sample(KEY).shape == (3, 1)
    assert_close(g.log_prob([0]), [-1.737085713765, -1.612085713765, -2.737085713765])
    assert_close(g.entropy(), [2.112085713765] * 3)
    samples = jax.vmap(lambda _: make_zero_mean_gaussian(np.eye(2)))(jnp.arange(3)).sample(KEY, (20_000,))
    assert samples.shape == (20_000, 3, 2)
    assert_close(np.corrcoef(samples.reshape(-1, 6).T), np.eye(6), 0.03)


def test_variances_are_not_scales(dtype):
    for cov in (gj.Diagonal([4, 9]), np.diag([4, 9])):
        assert_close(make_zero_mean_gaussian(cov).log_prob([2, 3]), -4.629636535637)
    with pytest.raises(ValueError, match="Diagonal"):
        gj.Gaussian([0, 0], [4, 9])


def test_symmetry(dtype, rng):
    with pytest.raises(ValueError, match="symmetr"):
        make_zero_mean_gaussian([[2, 1.5], [-0.5, 3]])
    assert_close(make_zero_mean_gaussian([[2, 0.5], [0.5 + 1e-15, 3]]).log_prob([1, 1]), -3.06030308077)
    a = rng.standard_normal((2, 2)).astype(dtype)
    product = a @ COV.astype(dtype) @ a.T
    assert_close(make_zero_mean_gaussian(product).covariance_matrix, product)


@pytest.mark.parametrize(("x", "shape"), [([[1], [2], [3]], r"\(3, 1\)"), (1, r"\(\)")])
def test_points_do_not_broadcast_over_the_event(x, shape):
    with pytest.raises(ValueError, match=f"dimension 3.*{shape}"):
        make_zero_mean_gaussian(np.eye(3)).log_prob(x)


@pytest.mark.sweep
def test_a_masked_output_with_correlated_noise(dtype):
    sensor = gj.LinearGaussian([[1, 0], [0, 1], [1, 1]], None, [[1, 0.3, 0.2], [0.3, 1, 0.1], [0.2, 0.1, 2]])
    args = make_zero_mean_gaussian(COV), [1, np.nan, 2], [[True, False, True], [False] * 3]
    cov = [[0.529411764706, -0.039215686275], [-0.039215686275, 0.607843137255]]
    assert_close(moments(sensor.posterior(*args)), ([[0.882352941176, 0.490196078431], [0, 0]], [cov, COV]))
    assert_close(sensor.log_evidence(*args), [-3.359600462421, 0])


@pytest.mark.sweep
def test_columns_never_observed_together(dtype):
    nan = np.nan
    x = [[-2, -1, nan], [-1, -2, nan], [1, 2, nan], [2, 1, nan], [-2, nan, -3], [-1, nan, 1], [1, nan, -1], [2, nan, 3]]
    with pytest.warns(gj.ConvergenceWarning, match="1 and 2 are never observed together"):
        fit = gj.fit_missing(x)
    assert_close(fit.model.variance, [2.5, 2.5, 5], 1e-3)
    assert_close(fit.model.covariance_matrix[0, 1:], [2, 2.5], 1e-3)
    assert_close(fit.log_likelihood, -27.9900398912)


def test_derivatives_at_the_mean(dtype):
    mean = jnp.array([1.0, -2])
    g = gj.Gaussian(mean, COV)
    assert not jax.grad(g.log_prob)(mean).any() and not jax.grad(g.mahalanobis)(mean).any()
    assert_close(jax.hessian(g.log_prob)(mean), np.array([[-4, 2], [2, -8]]) / 7)
    assert_close(jax.grad(lambda cov: gj.Gaussian(mean, cov).log_prob(mean))(COV), np.array([[-2, 1], [1, -4]]) / 7)


def test_masked_values_do_not_affect_gradients(dtype):
    cov = jnp.array([[2, 0.6, 0.5], [0.6, 1, 0.2], [0.5, 0.2, 1]])
    value_and_gradient = jax.jit(
        jax.value_and_grad(lambda m, c, x: gj.Gaussian(m, c).log_prob(x, [True, False, True]), (0, 1))
    )
    expected = -3.260542103234, (np.array([6, 0, -10]) / 7, np.array([[4, 0, -23], [0, 0, 0], [-23, 0, 22]]) / 49)
    for masked_value in (np.nan, np.inf, 1e30):
        assert_close(value_and_gradient(jnp.zeros(3), cov, jnp.array([1, masked_value, -1])), expected)


def test_a_zero_mixture_weight(dtype):
    def log_prob(weights, means):
        return gj.Mixture(weights, gj.Gaussian(means, np.eye(2))).log_prob([0.5, 1])

    args = jnp.array([0.25, 0, 0.75]), jnp.array([[0.0, 0], [1, 1], [-1, 2]])
    value, (d_weights, d_means) = jax.jit(jax.value_and_grad(log_prob, (0, 1)))(*args)
    assert_close(value, -3.105503046901)
    assert_close(d_means, [[0.237683443209, 0.475366886419], [0, 0], [0.786949670372, -0.524633113581]])
    assert np.isfinite(d_weights).all() and d_weights[1] == 0


@pytest.mark.sweep
def test_a_component_that_collapses(dtype):
    x = [[9, 9], [9, 11], [11, 9], [11, 11], [1, 2], [1, 2], [1, 2]]
    fit = gj.fit_mixture(KEY, x, 2, init=gj.Mixture([1, 1], gj.Gaussian([[1, 2], [10, 10]], np.eye(2))))
    assert_close((fit.model.weights, fit.model.components.mean), ([3 / 7, 4 / 7], [[1, 2], [10, 10]]))
    assert_close(fit.model.components.covariance_matrix[1], np.eye(2))
    assert fit.at_floor and fit.converged and np.isfinite(fit.log_likelihood)


@pytest.mark.sweep
def test_a_heywood_case(dtype):
    fit = gj.fit_factor_analysis(gj.Moments(100, np.zeros(3), [[1, 0.9, 0.8], [0.9, 1, 0.6], [0.8, 0.6, 1]]), 1)
    assert_close((fit.model.cov.factor[:, 0], fit.model.cov.noise_variance), ([1, 0.9, 0.8], [0, 0.19, 0.36]), 2e-3)
    assert fit.at_floor and fit.converged


def test_float32_far_from_the_origin():
    x = np.array([30000, -20000]) + np.array([[-1, -0.5], [0, 0.5], [1, 0], [0, 0]])
    for model in (gj.mle(x), gj.fit_mixture(KEY, x, 1).model):
        assert_close(model.covariance_matrix, [[0.5, 0.125], [0.125, 0.125]])


def test_float32_low_rank_with_tiny_noise():
    g, x = make_zero_mean_gaussian(gj.LowRank([[1], [2], [3]], 2.0**-24)), [1 + 2.0**-12, 2, 3]
    np.testing.assert_allclose([g.squared_mahalanobis(x), g.log_prob(x)], [1.9286, 11.5949], atol=1e-2)


@pytest.mark.parametrize(
    ("matrix", "noise", "mean", "cov"),
    [
        ([[1, 0]], 1e-4, [3, 1.5], [[1e-4, 5e-5], [5e-5, 7500]]),
        ([[0, 1]], 1e-8, [1.5, 3], [[7500, 5e-9], [5e-9, 1e-8]]),
    ],
)
def test_float32_near_exact_sensor(matrix, noise, mean, cov):
    g = gj.LinearGaussian(matrix, None, [[noise]]).posterior(make_zero_mean_gaussian([[1e4, 5e3], [5e3, 1e4]]), [3])
    assert_close(g.mean, mean)
    np.testing.assert_allclose(g.covariance_matrix, cov, rtol=1e-2)


def test_widely_different_scales(dtype):
    cov = np.array([[1e-12, 0.5], [0.5, 1e12]])
    for g in (make_zero_mean_gaussian(cov), make_zero_mean_gaussian(gj.Semidefinite(cov))):
        assert_close(g.log_prob([1e-6, -1e6]), -3.694036030183)


@pytest.mark.sweep
def test_mixture_fit_is_scale_equivariant(dtype):
    x = np.array(list(itertools.product([-3, -1, 1, 3], [-11, -9, 9, 11])))
    partitions = set()
    for scale, expected in [(1.0, -4.335743203186), ([1000.0, 1], -11.243498482168), (1e-4, 14.084937540766)]:
        fit = gj.fit_mixture(KEY, x * scale, 2)
        assert_close(fit.log_likelihood / 16, expected)
        partitions.add(tuple(fit.model.responsibilities(x * scale).argmax(-1).tolist()))
    assert len(partitions) == 1


def test_a_hundred_thousand_dimensions(dtype):
    d = 100_000

    def compute_results(factor):
        g = make_zero_mean_gaussian(gj.LowRank(factor, 1))
        return (
            g.variance,
            g.log_prob(jnp.ones(d)),
            g.entropy(),
            gj.kl_divergence(g, make_zero_mean_gaussian(gj.Isotropic(1, d))),
        )

    assert_close(
        jax.jit(compute_results)(np.ones((d, 1))), (np.full(d, 2), -91900.1097832, 141899.6097882, 49994.24353227)
    )


def test_kl_between_batches(dtype):
    means, covs = np.array([[1, 0], [0, 2]]), np.array([COV, [[1, -0.3], [-0.3, 3]]])
    p, q = gj.Gaussian(means, covs)[[0, 1, 0]], gj.Gaussian(means, covs)[[1, 0, 0]]
    assert_close(gj.kl_divergence(p, q), [1.505127753153, 3.974302781947, 0])
    transformed = (g.affine(3 * np.eye(2), [1, 1]) for g in (p, q))
    assert_close(gj.kl_divergence(*transformed), [1.505127753153, 3.974302781947, 0])


def test_diagonal_entropy(dtype):
    assert_close(make_zero_mean_gaussian(gj.Diagonal([0.25, 4, 16])).entropy(), 5.643109960734)


def test_mixture_parameter_counts():
    covs = np.tile(np.eye(3), (4, 1, 1)), np.eye(3), gj.Diagonal(np.ones((4, 3))), gj.Isotropic(np.ones(4), 3)
    assert [gj.Mixture(np.ones(4), gj.Gaussian(np.zeros((4, 3)), c)).num_parameters for c in covs] == [39, 21, 27, 19]
