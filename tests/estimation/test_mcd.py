import jax
import numpy as np
import pytest
from sklearn.covariance import MinCovDet

import gaussjax as gj
from tests.helpers import KEY, assert_close, covariance


def make_rows(rng, row_count, dim, outlier_fraction):
    x = rng.standard_normal((row_count, dim))
    x[: int(outlier_fraction * row_count)] += 6
    return x @ np.linalg.cholesky(covariance(rng, dim)).T


@pytest.mark.parametrize("outlier_fraction", [0, 0.2])
@pytest.mark.sweep
def test_against_scikit_learn_in_any_units(outlier_fraction, rng):
    x, units = make_rows(rng, 1500, 4, outlier_fraction), np.logspace(-6, 6, 4)
    peer, g = MinCovDet(random_state=0).fit(x), gj.mcd(KEY, x * units)
    mean, cov = np.asarray(g.mean) / units, np.asarray(g.covariance_matrix) / np.outer(units, units)
    assert np.abs(mean - peer.location_).max() < 0.02
    assert_close(cov, peer.covariance_, 0.02)


@pytest.mark.slow
def test_outliers_are_found_in_many_dimensions_under_vmap(rng):
    x = np.stack([make_rows(rng, 600, 30, 0.3) for _ in range(2)]).astype(np.float32)
    distances = jax.jit(jax.vmap(lambda rows: gj.mcd(KEY, rows).mahalanobis(rows)))(x)
    assert distances[:, :180].min() > distances[:, 180:].max()


@pytest.mark.slow
def test_errors(rng):
    x = rng.standard_normal((100, 3))
    with pytest.raises(ValueError, match="too few rows"):
        gj.mcd(KEY, x[:3])
    x[:60, 2] = x[:60, 0] - 2 * x[:60, 1]
    with pytest.raises(ValueError, match="on a hyperplane"):
        gj.mcd(KEY, x)
