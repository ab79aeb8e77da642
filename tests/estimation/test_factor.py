import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.decomposition import FactorAnalysis

import gaussjax as gj
from tests import reference
from tests.helpers import assert_close, published

WINE = load_wine().data


@pytest.mark.parametrize(
    ("name", "n", "rank", "dtype"),
    [("harman23_cor", 305, 1, "float64"), ("harman23_cor", 305, 2, "float32"), ("harman23_cor", 305, 3, "float32"),
     ("harman23_cor", 305, 4, "float64"), ("ability_cov", 112, 1, "float32"), ("ability_cov", 112, 2, "float64")],
    indirect=["dtype"],
)  # fmt: skip
@pytest.mark.slow
def test_matches_published_r_fits(name, n, rank, dtype):
    table, answers = published(name)
    cov, d = table.to_numpy(), len(table)
    fit = gj.fit_factor_analysis(gj.Moments(n, np.zeros(d), cov), rank)
    expected = np.array(answers[f"k{rank}_uniquenesses"]["value"])
    assert fit.converged and fit.at_floor == (expected.min() <= 0.005)
    if not fit.at_floor:
        np.testing.assert_allclose(fit.model.cov.noise_variance / np.diag(cov), expected, atol=0.002)
    discrepancy = 2 * reference.kl(np.zeros(d), cov, np.zeros(d), np.asarray(fit.model.covariance_matrix, float))
    assert (n - 1 - (2 * d + 5) / 6 - 2 * rank / 3) * discrepancy < answers[f"k{rank}_chi_square"]["value"] + 0.01


def test_against_scikit_learn_in_any_units():
    x = stats.zscore(WINE)
    peer = FactorAnalysis(2, tol=1e-10, max_iter=10_000, svd_method="lapack").fit(x)
    fit, raw = gj.fit_factor_analysis(x, 2), gj.fit_factor_analysis(WINE, 2)
    assert_close(fit.log_likelihood, len(x) * peer.score(x))
    loadings, noise = np.asarray(fit.model.cov.factor), np.asarray(fit.model.cov.noise_variance)
    signs = np.sign(np.sum(loadings * peer.components_.T, 0))
    assert_close((loadings * signs, noise), (peer.components_.T, peer.noise_variance_), 2e-3)
    assert_close(raw.model.cov.factor / WINE.std(0)[:, None], loadings, 2e-3)
    scores = gj.factor_scores(fit.model, x)
    assert_close(np.asarray(scores.mean) * np.asarray(signs), peer.transform(x), 2e-3)
    assert_close(scores.covariance_matrix[0], np.linalg.inv(np.eye(2) + loadings.T / noise @ loadings))


@pytest.mark.slow
def test_missing_values_fit_equals_direct_maximisation(rng):
    x, mask = stats.zscore(WINE[:50, 5:10]), rng.random((50, 5)) > 0.2
    direct = gj.fit(gj.Gaussian(np.zeros(5), gj.LowRank(np.ones((5, 1)), np.ones(5))), x, mask=mask)
    assert_close(gj.fit_factor_analysis(x, 1, mask=mask).log_likelihood, direct.log_likelihood)


def test_more_columns_than_rows(rng):
    x = rng.standard_normal((20, 2)) @ rng.standard_normal((2, 60)) + rng.standard_normal((20, 60))
    assert_close(gj.fit_factor_analysis(x, 2).log_likelihood, 20 * FactorAnalysis(2, tol=1e-8).fit(x).score(x))
