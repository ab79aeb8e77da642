import jax
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import assert_close, assert_published, covariance, moments, published


def test_apple(x64):
    apple, answers = published("apple")
    fit = gj.fit_missing(apple)
    assert_published(fit.model.mean, answers["converged_mean"])
    assert_published(fit.model.covariance_matrix, answers["converged_covariance"])
    assert_published(fit.log_likelihood, answers["loglik"])


@pytest.mark.slow
def test_equals_direct_maximisation_in_any_units(rng):
    x, mask = rng.multivariate_normal([1, 2, 3], covariance(rng, 3), 60), rng.random((60, 3)) > 0.4
    direct = gj.fit(gj.Gaussian(np.zeros(3), np.eye(3)), x, mask=mask)
    scales = np.array([1e-9, 1, 1e9])
    fit = gj.fit_missing(np.where(mask, x * scales, np.nan))
    assert fit.converged and not fit.at_floor
    assert_close(moments(fit.model.affine(np.diag(1 / scales))), moments(direct.model), 2e-3)
    assert (np.diff(fit.history[: fit.steps]) > -1e-3).all()


@pytest.mark.slow
def test_batch_converges_where_unaccelerated_em_is_slow(rng):
    """With one column complete, the answer is a regression. Nine tenths of the other column are missing."""
    x = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], (1000, 100))
    fits = jax.vmap(gj.fit_missing)(np.where((np.arange(100) < 10)[:, None] | [True, False], x, np.nan))
    a, b = (x[:, :10, i] - x[:, :10, i].mean(1, keepdims=True) for i in (0, 1))
    coefficient = np.sum(a * b, 1) / np.sum(a * a, 1)
    expected = x[:, :10, 1].mean(1) + coefficient * (x[..., 0].mean(1) - x[:, :10, 0].mean(1))
    assert fits.converged.all()
    np.testing.assert_allclose(fits.model.mean[:, 1], expected, atol=5e-3)
