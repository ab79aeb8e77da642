import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import stats

import gaussjax as gj
from tests.helpers import KEY, assert_close, covariance, gaussian, moments

SCALE = covariance(np.random.default_rng(1), 3)
X = np.random.default_rng(2).standard_normal((4, 3)) + 2


def make_prior():
    return gj.NormalInverseWishart([1, 0, -1], 0.5, 5.0, SCALE)


def get_parameters(distribution):
    return distribution.mean, distribution.mean_count, distribution.dof, distribution.scale_matrix


@pytest.mark.slow
def test_batch_sequential_and_moments_updates_agree(dtype):
    mean_difference = X.mean(0) - [1, 0, -1]
    scale = SCALE + 4 * np.cov(X.T, ddof=0) + np.outer(mean_difference, mean_difference) * 2 / 4.5
    expected = (4 * X.mean(0) + [0.5, 0, -0.5]) / 4.5, 4.5, 9, scale
    distribution, chained = make_prior(), 0
    for row in X:
        chained += stats.multivariate_t.logpdf(
            row, *(getattr(distribution.predictive(), n) for n in ("loc", "scale_matrix", "dof"))
        )
        distribution = distribution.posterior(row[None])
    for result in (distribution, make_prior().posterior(X), make_prior().posterior(gj.Moments.from_data(X))):
        assert_close(get_parameters(result), expected)
    assert_close(make_prior().log_evidence(X), chained)


def test_empty_data_leaves_the_prior_unchanged():
    assert_close(get_parameters(make_prior().posterior(X[:0])), get_parameters(make_prior()))
    assert_close(make_prior().log_evidence(X[:0]), 0)


def test_density_equals_the_product_of_scipy_densities(dtype, rng):
    g, mean, cov = gaussian("Dense", rng, 3)
    expected = stats.invwishart.logpdf(cov, 5, SCALE) + stats.multivariate_normal.logpdf(mean, [1, 0, -1], cov / 0.5)
    assert_close(make_prior().log_prob(g), expected)


def test_sample_moments():
    samples = gj.NormalInverseWishart([1, 0, -1], 2, 12, SCALE).sample(KEY, (60, 1000))
    assert_close(samples.covariance_matrix.mean((0, 1)), SCALE / 8, 0.02)
    assert_close(np.cov(samples.mean.reshape(-1, 3).T), SCALE / 16, 0.03)


@pytest.mark.slow
def test_fit_with_the_prior_finds_the_mode(x64):
    fit = gj.fit(gj.Gaussian(np.zeros(3), np.eye(3)), X[:2], log_prior=make_prior().log_prob)
    assert_close(moments(fit.model), moments(make_prior().posterior(X[:2]).mode()), 1e-6)
    assert_close(fit.log_likelihood, stats.multivariate_normal.logpdf(X[:2], *moments(fit.model)).sum())


@pytest.mark.slow
def test_batches_and_derivatives(x64):
    @jax.jit
    def compute_evidence(count, dof, x):
        return gj.NormalInverseWishart(np.zeros(3), count, dof, SCALE).log_evidence(x)

    assert_close(compute_evidence(np.array([1.0, 2]), 6.0, X)[1], compute_evidence(2.0, 6.0, X))
    check_grads(compute_evidence, (2.0, 6.0, X[:2]), order=1, modes=["rev"], eps=1e-6)
