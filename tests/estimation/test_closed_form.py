import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import OAS, LedoitWolf
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA

import gaussjax as gj
from tests import reference
from tests.helpers import KEY, assert_close, assert_published, gaussian, moments, published

WINE = load_wine().data


@pytest.mark.sweep
def test_mle_of_each_structure(dtype):
    cov = np.cov(WINE.T)
    fits = [(gj.Dense, cov), (gj.Precision, cov), (gj.Semidefinite, cov), (gj.Diagonal, np.diag(np.diag(cov)))]
    for structure, expected in [*fits, (gj.Isotropic, np.trace(cov) / 13 * np.eye(13))]:
        g = gj.mle(WINE, structure, ddof=1)
        assert type(g.cov) is structure
        scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
        assert_close((g.mean, g.covariance_matrix / scale.astype(dtype)), (WINE.mean(0), expected / scale))


def test_variance_mle_has_bias_one_over_n():
    samples = jax.random.normal(KEY, (100_000, 5, 1))
    assert abs(gj.mle(samples).variance.mean() - 4 / 5) < 0.006
    assert abs(gj.mle(samples, ddof=1).variance.mean() - 1) < 0.008


def test_gradient_matches_the_formula_and_vanishes_at_the_mle(x64, rng):
    x, (_, mean, cov) = rng.standard_normal((20, 3)), gaussian("Dense", rng, 3)
    gradient = jax.jit(jax.grad(lambda m, c, data: gj.Gaussian(m, c).log_likelihood(data), (0, 1)))
    solved_residual = (x - mean) @ np.linalg.inv(cov)
    for data in (x, gj.Moments.from_data(x)):
        assert_close(
            gradient(mean, cov, data),
            (solved_residual.sum(0), (solved_residual.T @ solved_residual - 20 * np.linalg.inv(cov)) / 2),
        )
        assert_close(gradient(*moments(gj.mle(data)), data), (np.zeros(3), np.zeros((3, 3))))


@pytest.mark.parametrize("name", ["nist_numacc1", "nist_numacc2", "nist_numacc4", "nist_michelso"])
def test_nist_means_and_deviations(name, x64):
    table, answers = published(name)
    g = gj.mle(table, ddof=1)
    assert_published(g.mean[0], answers["mean"])
    assert_published(g.stddev[0], answers["sd"])


def test_marks(x64):
    marks, answers = published("marks")
    assert_published(gj.mle(marks).partial_correlation_matrix, answers["partial_correlations"])
    for key in (key.removesuffix("_coefficients") for key in answers if key.endswith("_coefficients")):
        target, _, *given = key.split("_")
        f = gj.mle(marks[[target, *given]], ddof=len(given) + 1).conditional(range(1, len(given) + 1))
        assert_published([*f.offset, *f.matrix[0]], answers[f"{key}_coefficients"])
        assert_published(np.sqrt(f.noise.matrix[0, 0]), answers[f"{key}_residual_sd"])


@pytest.mark.slow
def test_penguins(x64):
    penguins, answers = published("penguins")
    with pytest.raises(ValueError, match=r"data\[3, 0\] is not finite.*fit_missing"):
        gj.mle(penguins)
    for g in (gj.mle(penguins.dropna()), gj.fit_missing(penguins).model):
        assert_published(g.mean, answers["mean"])
        assert_published(g.covariance_matrix, answers["covariance_mle"])
    variances, axes = gj.Gaussian(g.mean, g.correlation_matrix).principal_axes()
    assert_published(variances, answers["correlation_eigenvalues"])
    assert_published(
        np.asarray(axes) * np.sign(axes[0] * np.array(answers["principal_axes"]["value"][0])), answers["principal_axes"]
    )


@pytest.mark.sweep
def test_ppca(dtype, rng):
    x = stats.zscore(WINE)
    assert_close(gj.ppca(x, 3).covariance_matrix, PCA(3).fit(x).get_covariance() * (len(x) - 1) / len(x))
    wide = rng.standard_normal((12, 30_000))
    variances = np.linalg.svd(wide - wide.mean(0), compute_uv=False) ** 2 / 12
    cov = gj.ppca(wide, 2).cov
    assert_close((cov.factor.T @ cov.factor + cov.noise_variance[0] * np.eye(2, dtype=dtype)), np.diag(variances[:2]))
    assert_close(cov.noise_variance, [variances[2:].sum() / 29_998])


@pytest.mark.parametrize("rows", [8, 178])
@pytest.mark.sweep
def test_shrinkage_equals_scikit_learns(rows, dtype):
    x = stats.zscore(WINE)[:rows] + 1
    for ours, peer in ((gj.ledoit_wolf, LedoitWolf().fit(x)), (gj.oas, OAS().fit(x))):
        assert_close(moments(ours(x)), (peer.location_, peer.covariance_))


def test_information_criteria(rng):
    g, mean, cov = gaussian("Dense", rng, 2)
    x, weights, mask = rng.standard_normal((3, 2)), np.array([2, 3, 4]), np.array([[1, 1], [1, 0], [0, 0]], bool)
    fit = sum(w * reference.log_prob(mean, cov, row, m) for w, row, m in zip(weights, x, mask, strict=True))
    actual = tuple(criterion(g, x, mask=mask, weights=weights) for criterion in (gj.aic, gj.bic))
    assert_close(actual, (10 - 2 * fit, 5 * np.log(5) - 2 * fit))
    assert_close(gj.bic(g, gj.Moments.from_data(x)), 5 * np.log(3) - 2 * reference.log_prob(mean, cov, x).sum())


@pytest.mark.parametrize("estimate", [gj.ledoit_wolf, gj.oas])
def test_shrinkage_weights_count_repeats(estimate, rng):
    x, weights = rng.standard_normal((12, 3)) * [1, 2, 5], np.arange(12) % 3
    assert_close(estimate(x, weights=weights), estimate(np.repeat(x, weights, 0)))
