"""Kernels that share a tile loop, on batches of several tiles of which the last overlaps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from tests import reference
from tests.helpers import assert_close, covariance, gaussian, map_and_stack, moments

N = 601


def make_gaussians(rng, d):
    return rng.standard_normal((N, d)), covariance(rng, d, (N,))


def compute_updates(mean, cov, other, matrix, y):
    g, sensor = gj.Gaussian(mean, cov), gj.LinearGaussian(matrix, None, other[..., :2, :2])
    kl = gj.kl_divergence(g, gj.Gaussian(0 * mean, other))
    return moments(g.condition([3, 0], y)), g.marginal([4, 1]).covariance_matrix, moments(sensor.posterior(g, y)), kl


def compute_expected(mean, cov, other, matrix, y):
    joint = reference.joint(mean, cov, matrix, 0, other[:2, :2])
    posterior = reference.condition(*joint, len(mean) + np.arange(2), y)
    kl = reference.kl(mean, cov, 0 * mean, other)
    return reference.condition(mean, cov, [3, 0], y), cov[np.ix_([4, 1], [4, 1])], posterior, kl


def make_inputs(rng, d):
    return (
        *make_gaussians(rng, d),
        covariance(rng, d, (N,)),
        rng.standard_normal((N, 2, d)),
        rng.standard_normal((N, 2)),
    )


@pytest.mark.parametrize(("d", "dtype"), [(5, "float64"), (16, "float32")], indirect=["dtype"])
@pytest.mark.sweep
def test_updates_and_divergence(d, dtype, rng):
    args = make_inputs(rng, d)
    assert_close(
        jax.jit(jax.vmap(compute_updates) if d % 2 else compute_updates)(*args), map_and_stack(compute_expected, *args)
    )


@pytest.mark.slow
def test_gradient_of_updates_and_divergence(x64, rng):
    args = make_inputs(rng, 5)
    weights = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape), map_and_stack(compute_expected, *args))
    direction = make_inputs(rng, 5)

    def compute_loss(function, step):
        results = function(*(a + step * change for a, change in zip(args, direction, strict=True)))
        return sum(jax.tree.leaves(jax.tree.map(lambda w, r: (w * r).sum(), weights, results)))

    forward_loss, backward_loss = (
        compute_loss(lambda *a: map_and_stack(compute_expected, *a), step) for step in (1e-6, -1e-6)
    )
    assert_close(
        jax.jit(jax.grad(lambda step: compute_loss(compute_updates, step)))(0.0),
        (forward_loss - backward_loss) / 2e-6,
        1e-6,
    )


def test_indices_that_differ_by_row(rng):
    mean, cov = make_gaussians(rng, 6)
    indices, values = np.argsort(rng.random((N, 6)))[:, :2], rng.standard_normal((N, 2))
    actual = jax.jit(jax.vmap(lambda m, c, i, v: moments(gj.Gaussian(m, c).condition(i, v))))(
        mean, cov, indices, values
    )
    assert_close(actual, map_and_stack(reference.condition, mean, cov, indices, values))


@pytest.mark.parametrize("structure", ["Dense", "LowRank"])
@pytest.mark.parametrize("has_mask_per_row", [False, True])
@pytest.mark.sweep
def test_one_gaussian_mapped_over_points(structure, has_mask_per_row, rng):
    g, mean, cov = gaussian(structure, rng, 6)
    x, masks = rng.standard_normal((N, 6)), np.broadcast_to(rng.random((N if has_mask_per_row else 1, 6)) < 0.6, (N, 6))

    def condition_with_log_prob(x, mask):
        return moments(g.condition_masked(x, mask)), g.log_prob(x, mask)

    actual = jax.jit(jax.vmap(condition_with_log_prob, (0, 0 if has_mask_per_row else None)))(
        x, masks if has_mask_per_row else masks[0]
    )
    formulas = reference.condition_masked, reference.log_prob
    assert_close(actual, map_and_stack(lambda *row: tuple(formula(mean, cov, *row) for formula in formulas), x, masks))


@pytest.mark.parametrize("d", [7, 80])
@pytest.mark.parametrize("noise", [1, 1e-6])
@pytest.mark.sweep
def test_a_low_rank_covariance_per_row(d, noise, rng):
    factor = rng.standard_normal((N, d, 3)).astype(np.float32)
    variance = (noise * rng.uniform(0.5, 2, (N, d))).astype(np.float32)
    x = (factor @ rng.standard_normal((N, 3, 1)))[..., 0] + variance**0.5 * rng.standard_normal((N, d))
    x = x.astype(np.float32)
    cov = factor.astype(float) @ factor.mT + variance[..., None] * np.eye(d)
    expected = map_and_stack(lambda c, x: reference.log_prob(np.zeros(d), c, x), cov, x)
    rounding = np.finfo(x.dtype).eps * np.abs(x).max() * (d / noise) ** 0.5  # the effect of one ulp of x
    x[0, 0] = np.inf

    def log_prob(factor, variance, x):
        return gj.Gaussian(jnp.zeros(d), gj.LowRank(factor, variance)).log_prob(x)

    actual = jax.jit(jax.vmap(log_prob) if d % 2 else log_prob)(factor, variance, x)
    assert np.isnan(actual[0])
    np.testing.assert_allclose(actual[1:], expected[1:], rtol=1e-6, atol=rounding)
