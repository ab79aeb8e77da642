"""What the conformance suite does not reach: batches, geometry, tails and boxes."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optax
import pytest
from jax.test_util import check_grads
from scipy import stats

import gaussjax as gj
from tests import reference
from tests.helpers import KEY, assert_close, covariance, gaussian, moments


def test_a_shared_covariance_is_stored_once(rng):
    means, cov = rng.standard_normal((5, 4, 2)), covariance(rng, 2)
    g = gj.Gaussian(means, cov)
    assert g.cov.lower.shape == (1, 1, 2, 2) and g.entropy().shape == (5, 4)
    assert g.condition([0], np.zeros((3, 1, 1, 1))).cov.lower.size == 1
    for index in (2, (1, 3), slice(1, 3), (..., 0), [4, 0], (None, 1), means[:, 0, 0] > 0):
        assert g[index].cov.lower.size == 4
        assert_close(g[index].mean, np.stack([means[..., 0][index], means[..., 1][index]], -1))
    assert len(list(g)) == 5
    assert_close(jax.vmap(lambda g: g.entropy())(g.broadcast_to((5, 4))), g.entropy())


def test_natural_parameters_and_factors(rng):
    precision, shift = covariance(rng, 3), rng.standard_normal(3)
    assert_close(gj.Gaussian.from_natural(shift, precision).mean, np.linalg.solve(precision, shift))
    lower = np.linalg.cholesky(precision)
    assert_close(gj.Gaussian(np.zeros(3), gj.Dense.from_cholesky(lower)).whiten(shift), np.linalg.solve(lower, shift))


def test_an_optimiser_step_gives_a_valid_distribution(rng):
    g = gaussian("Dense", rng, 3)[0]
    updated = optax.apply_updates(g, jax.tree.map(lambda leaf: -3 * jnp.ones_like(leaf), g))
    lower = np.tril(updated.cov.lower).astype(float)
    assert_close(
        updated.log_prob(np.ones(3)), reference.log_prob(np.array(updated.mean), lower @ lower.T, np.ones(3)), 1e-4
    )


def test_ellipse(x64, rng):
    g, mean, cov = gaussian("Dense", rng, 2)
    points = np.asarray(g.ellipse(0.9, 30)) - mean
    assert_close(np.sum(points @ np.linalg.inv(cov) * points, -1), np.full(30, stats.chi2.ppf(0.9, 2)))
    assert_close(points[0], points[-1])


@pytest.mark.sweep
def test_chi_square_distribution_in_the_tails(dtype):
    masses = np.array([0, 1e-20, 1e-3, 0.3, 0.5, 0.95, 1 - 2.0**-20, 1], dtype)
    counts = np.array([1, 2, 7, 100])
    g = gj.Gaussian(np.zeros(100), gj.Diagonal(np.arange(100) < counts[:, None, None]))
    tolerance = 1e-4 if dtype == np.float32 else 1e-11
    np.testing.assert_allclose(
        g.radius_containing(masses), stats.chi.ppf(masses.astype(float), counts[:, None]), tolerance
    )
    expected = [[float(mpmath.gammainc(k / 2, 72, regularized=True))] for k in counts]
    np.testing.assert_allclose(g.mass_outside(12.0), expected, tolerance)


def test_a_radius_where_the_tail_nearly_underflows(dtype):
    dim, mass = (150, 1e-36) if dtype == np.float32 else (1000, 1e-300)
    g = gj.Gaussian(np.zeros(dim), gj.Isotropic(1, dim))
    assert_close(g.radius_containing(mass), stats.chi.ppf(mass, dim))


@pytest.mark.parametrize("dim", [3, 40])
@pytest.mark.sweep
def test_both_tails_and_their_derivatives_at_every_rank(dim, dtype):
    ranks, tolerance = np.arange(1, dim + 1)[:, None], 1e-4 if dtype == np.float32 else 1e-11
    g = gj.Gaussian(np.zeros(dim), gj.Diagonal(np.arange(dim) < ranks[..., None]))
    outside = np.r_[np.geomspace(1e-36 if dtype == np.float32 else 1e-300, 0.1, 20), np.linspace(0.2, 0.99, 20)]
    radius = stats.chi.isf(outside, ranks).astype(dtype)
    exact = radius.astype(float)
    mass, derivative = jax.jvp(g.mass_outside, [radius], [np.ones_like(radius)])
    np.testing.assert_allclose(
        (mass, -derivative), (stats.chi.sf(exact, ranks), stats.chi.pdf(exact, ranks)), tolerance
    )
    inside = outside[20:].astype(dtype)
    radius, derivative = jax.jvp(g.radius_containing, [inside], [np.ones_like(inside)])
    exact = stats.chi.ppf(inside.astype(float), ranks)
    np.testing.assert_allclose((radius, 1 / derivative), (exact, stats.chi.pdf(exact, ranks)), tolerance)
    assert (g.mass_outside([0, np.inf]) == np.array([[1.0, 0]], g.dtype)).all()


@pytest.mark.slow
def test_derivatives_of_the_geometry(x64, rng):
    def compute_results(root, mass):
        g = gj.Gaussian(np.zeros(2), root @ root.T)
        return g.principal_axes(), g.radius_containing(mass), g.box_probability([-1, -np.inf], [mass, 0.5])

    check_grads(
        jax.jit(compute_results),
        (rng.standard_normal((2, 2)), 0.7),
        order=2,
        modes=["rev"],
        eps=1e-6,
        atol=1e-4,
        rtol=1e-4,
    )
    repeated = jax.grad(lambda cov: gj.Gaussian(np.zeros(2), cov).principal_axes()[0].sum())(np.eye(2))
    assert_close(repeated, np.eye(2))


@pytest.mark.parametrize("d", [1, 2, 3, 6, 12, 20])
@pytest.mark.sweep
def test_orthants_with_correlation_one_half(d):
    g = gj.Gaussian(np.zeros(d), (np.eye(d) + 1) / 2)
    assert abs(g.cdf(np.zeros(d)) - 1 / (d + 1)) < 1e-4


@pytest.mark.parametrize("d", [2, 5, 20])
@pytest.mark.sweep
def test_boxes_against_scipy(d, rng):
    g, mean, cov = gaussian("Dense", rng, d)
    lower, upper = mean - rng.uniform(1, 4, (2, d)), mean + rng.uniform(1, 4, (2, d))
    lower[0, 0], upper[0, 1] = -np.inf, np.inf
    expected = [
        stats.multivariate_normal.cdf(b, mean, cov, lower_limit=a, rng=0) for a, b in zip(lower, upper, strict=True)
    ]
    np.testing.assert_allclose(g.box_probability(lower, upper), expected, atol=1e-4)


def test_boxes_in_a_far_tail_and_on_a_line():
    np.testing.assert_allclose(
        gj.Gaussian([0, 0], np.eye(2)).box_probability([6, 6], [np.inf] * 2), stats.norm.sf(6) ** 2, 1e-4
    )
    line = gj.Gaussian([0, 0], gj.Semidefinite.from_root([[1], [2]]))
    assert abs(line.cdf([1, 1]) - stats.norm.cdf(0.5)) < 1e-4


def test_samples_have_reparameterization_gradients(rng):
    gradient = jax.grad(lambda v: jnp.mean(gj.Gaussian([0.0], [[v]]).sample(KEY, (50_000,)) ** 2))(3.0)
    assert abs(gradient - 1) < 0.03


def test_conditioning_on_empty_and_traced_indices(rng):
    g, mean, cov = gaussian("Dense", rng, 3)
    assert_close(moments(g.condition([], [])), (mean, cov))
    conditioned = jax.jit(lambda indices: moments(g.condition(indices, [1, 2])))
    assert_close(conditioned(np.array([-1, 0])), reference.condition(mean, cov, [2, 0], np.array([1, 2])))
    assert all(np.isnan(leaf).all() for invalid in ([1, 1], [0, 3]) for leaf in conditioned(np.array(invalid)))
