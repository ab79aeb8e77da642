import jax
import numpy as np
import pytest
from scipy import stats

import gaussjax as gj
from tests.helpers import KEY, assert_close, covariance, each_structure, make_covariance_and_matrix


@each_structure
@pytest.mark.sweep
def test_against_scipy(structure, rng):
    (scale, matrix), loc, x = (
        make_covariance_and_matrix(structure, rng, 3),
        rng.standard_normal(3),
        3 * rng.standard_normal((4, 3)),
    )

    @jax.jit
    def compute_results(t):
        return (
            t.log_prob(x),
            t.marginal([2]).log_prob(x[:, 2:]),
            t.condition([2], x[:, 2:]).log_prob(x[:, :2]),
            t.variance,
        )

    joint, marginal = (
        stats.multivariate_t.logpdf(x, loc, matrix, 3.5),
        stats.t.logpdf(x[:, 2], 3.5, loc[2], matrix[2, 2] ** 0.5),
    )
    assert_close(
        compute_results(gj.StudentT(3.5, loc, scale)), (joint, marginal, joint - marginal, np.diag(matrix) * 3.5 / 1.5)
    )


def test_any_degrees_of_freedom_and_a_mask(dtype, rng):
    dofs, matrix = np.array([0.3, 1, 31.9, 32.1, 1e4]), covariance(rng, 3)
    expected = [stats.multivariate_t.logpdf([1, 2], np.zeros(2), matrix[:2, :2], dof) for dof in dofs]
    assert_close(gj.StudentT(dofs, np.zeros(3), matrix).log_prob([1, 2, np.nan], [True, True, False]), expected)
    assert_close(gj.StudentT(1e12, [0], [[1]]).log_prob([1]), stats.norm.logpdf(1))


def test_sampled_distances_follow_the_f_distribution(rng):
    matrix = covariance(rng, 3)
    samples = np.asarray(gj.StudentT(4, np.zeros(3), matrix).sample(KEY, (20_000,)))
    assert stats.kstest(np.sum(samples @ np.linalg.inv(matrix) * samples, -1) / 3, stats.f(3, 4).cdf).pvalue > 0.01


def test_mahalanobis_uses_the_scale_matrix():
    assert_close(gj.StudentT(3, [1, 0], [[4, 0], [0, 1]]).mahalanobis([7, 4]), 5)
