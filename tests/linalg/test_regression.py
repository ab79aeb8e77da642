"""Regression on so many rows that they are factored in chunks, against NumPy's QR in float64."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import gaussjax as gj
from tests.helpers import assert_close, map_and_stack, moments


def fit_regression(x, y):
    n, d = x.shape[-2:]
    prior = gj.Gaussian(np.zeros(d), gj.Isotropic(1, d))
    sensor = gj.LinearGaussian(x, None, gj.Isotropic(1, n))
    return sensor.posterior(prior, y), sensor.log_evidence(prior, y)


def solve_by_qr(x, y):
    """The posterior's mean, a root of its precision, and the log evidence."""
    (n, d), x, y = x.shape, x.astype(float), y.astype(float)
    basis, root = np.linalg.qr(np.vstack([x, np.eye(d)]))
    mean = np.linalg.solve(root, y @ basis[:n])
    penalized_residual = np.sum((y - x @ mean) ** 2) + mean @ mean
    return mean, root, -(penalized_residual + n * np.log(2 * np.pi)) / 2 - np.log(np.abs(np.diag(root))).sum()


def compute_expected(x, y):
    mean, root, evidence = solve_by_qr(x, y)
    return (mean, np.linalg.inv(root.T @ root)), evidence


def compute_results(x, y):
    posterior, evidence = fit_regression(x, y)
    return moments(posterior), evidence


# Each gives seven columns, and the error allowed in standard deviations of the posterior.
DESIGNS = {
    "intercept and all dummies": (lambda rng, n: np.c_[np.ones(n), np.eye(6)[rng.integers(6, size=n)]] * 100, 0.03),
    "powers": (lambda rng, n: rng.random((n, 1)) ** np.arange(7) * 1e3, 0.02),
    "far from the origin": (lambda rng, n: np.c_[np.ones(n), 100 + rng.standard_normal((n, 6))], 0.005),
    "heavy tails": (lambda rng, n: rng.standard_t(2, (n, 7)), 0.001),
}


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize("targets", [(), (2,)])  # two share one basis
@pytest.mark.sweep
def test_ill_conditioned_designs_in_float32(name, targets, rng):
    design, tolerance = DESIGNS[name]
    x = design(rng, 400_000).astype(np.float32)
    y = (x @ rng.standard_normal(7) / x.std() + rng.standard_normal(len(x))).astype(np.float32)
    mean, root, _ = solve_by_qr(x, y)
    posterior = jax.jit(fit_regression)(x, np.broadcast_to(y, (*targets, len(y))))[0]
    whitened = root @ posterior.scale_tril
    assert np.abs((posterior.mean - mean) @ root.T).max() < tolerance
    assert np.abs(whitened @ whitened.mT - np.eye(7)).max() < tolerance


def test_coefficients_are_accurate_with_a_large_intercept(rng):
    x = np.c_[np.full(50_000, 1e4), rng.standard_normal((50_000, 3))].astype(np.float32)
    y = (x @ [1, 1, 2, 3] + rng.standard_normal(len(x))).astype(np.float32)
    assert_close(jax.jit(fit_regression)(x, y)[0].mean[1:], solve_by_qr(x, y)[0][1:], 1e-5)


def test_reverse_is_accurate_when_summing_many_similar_terms(rng):
    x = DESIGNS["intercept and all dummies"][0](rng, 400_000).astype(np.float32) / 10
    y = (x @ rng.standard_normal(7) + rng.integers(3, size=len(x))).astype(np.float32)
    mean, root, _ = solve_by_qr(x, y)
    reversed_model = gj.LinearGaussian(x, None, gj.Isotropic(1, len(x))).reverse(gj.Gaussian(np.zeros(7), np.eye(7)))
    assert_close(root @ reversed_model(y).mean, root @ mean)


@pytest.mark.parametrize(("n", "d"), [(2047, 2), (2048, 2), (4095, 9), (9001, 47), (9001, 49)])
@pytest.mark.sweep
def test_both_sides_of_each_kernel_threshold(n, d, dtype, rng):
    x = rng.standard_normal((n, d))
    y = x @ rng.standard_normal(d) / d + rng.standard_normal(n)
    assert_close(jax.jit(compute_results)(x, y), compute_expected(x, y))


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
@pytest.mark.sweep
def test_nan_is_confined_to_its_batch_element(axes, rng):
    x, y = rng.standard_normal((3, 5000, 2)), rng.standard_normal((3, 5000))
    y[1] += 100 * x[1, :, 0]  # a small relative residual triggers iterative refinement
    args = [a if axis == 0 else a[1] for a, axis in zip((x, y), axes, strict=True)]
    expected = map_and_stack(
        compute_expected, np.broadcast_to(args[0], x.shape)[1:], np.broadcast_to(args[1], y.shape)[1:]
    )
    args[axes.index(0)][0, 7] = np.inf
    for function in (compute_results, jax.vmap(compute_results, axes)):
        actual = jax.jit(function)(*args)
        assert np.isnan(actual[0][0][0]).all() and np.isnan(actual[1][0])
        assert_close(jax.tree.map(lambda leaf: leaf[1:], actual), expected)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.slow
def test_derivatives(exact, x64, rng):
    """With a repeated column and no residual, only the penalty keeps the factor invertible."""
    x = rng.standard_normal((4100, 3)) / 10
    x, y = (x[:, [0, 0, 1]], 0 * x[:, 0]) if exact else (x, rng.standard_normal(len(x)))
    check_grads(jax.jit(compute_results), (x, y), order=2, modes=["fwd", "rev"][exact:], eps=1e-5)


def test_evidence_gradient_in_the_prior_scale_is_accurate(rng):
    x = (rng.random((20_000, 1)) ** np.arange(6) * 1e3).astype(np.float32)
    y = rng.standard_normal(len(x)).astype(np.float32)
    mean, root, _ = solve_by_qr(x, y)
    expected = mean @ mean + np.sum(np.linalg.inv(root) ** 2) - 6
    assert_close(jax.jit(jax.grad(lambda scale: fit_regression(scale * x, y)[1]))(1.0), expected, 1e-3)
