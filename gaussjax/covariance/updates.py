"""Bayes' rule for y = A x + noise, in square-root form. No single form is accurate and fast everywhere."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from gaussjax import linalg
from gaussjax.core.checks import require
from gaussjax.core.nan import fill_where
from gaussjax.core.shapes import Mask, Matrix, Scalar, Square, Vector
from gaussjax.covariance.algebra import make_joint_rows
from gaussjax.covariance.base import Covariance
from gaussjax.covariance.dense import Dense
from gaussjax.covariance.diagonal import is_diagonal
from gaussjax.covariance.root import compute_compact_root, factorize, transform_root
from gaussjax.covariance.semidefinite import Semidefinite, is_semidefinite
from gaussjax.covariance.span import Span

_MAX_COVARIANCE_FORM_OUTPUTS = 8


class Update(NamedTuple):
    """The result of observing y. Under `jit`, the parts that a caller leaves unused cost nothing."""

    cov: Covariance  # of x given y
    shift: Callable[[], Vector]  # of x's mean
    gain: Callable[[], Matrix]  # from y's residual to the shift
    distance: Callable[[], Scalar]  # of y from its mean, squared
    log_det: Scalar  # of y's covariance
    rank: Scalar | int
    is_independent: Mask | None = None  # with singular noise: the outputs that the others do not determine
    exact_combinations: Square | None = None  # with singular noise: rows that combine outputs to cancel it


def is_tall(noise: Covariance, input_count: int) -> bool:
    """Whether there are so many outputs that they are whitened, which needs `noise` to be non-singular."""
    return not is_semidefinite(noise) and noise.dim > max(2 * input_count, _MAX_COVARIANCE_FORM_OUTPUTS)


def compute_update(prior: Covariance, matrix: Matrix, noise: Covariance, y: Vector, mean: Vector) -> Update:
    if is_semidefinite(noise):
        return _update_with_singular_noise(prior, matrix, noise, y, mean)
    result = (_update_in_information_form if is_tall(noise, prior.dim) else _update_in_covariance_form)(
        prior, matrix, noise, y, mean
    )
    return (
        result._replace(cov=Semidefinite.from_leaves(factorize(result.cov).to_matrix()))
        if is_semidefinite(prior)
        else result
    )


def _update_in_covariance_form(prior: Covariance, matrix: Matrix, noise: Covariance, y: Vector, mean: Vector) -> Update:
    """Triangularise the joint root with y first. It serves exact sensors, at a cost cubic in y's size."""
    root, maybe_singular = compute_compact_root(prior), noise.rank() < noise.dim
    signal, noise_root = linalg.matmul(matrix, root), compute_compact_root(noise)
    is_noise_triangular = factorize(noise).is_triangular
    y_lower, loadings, x_lower = linalg.block_lq(
        signal, noise_root, root, graded=True, triangular=factorize(prior).is_triangular and is_noise_triangular
    )
    # Factored again, so that the evidence skips x's rows.
    y_rows = linalg.concatenate([signal, noise_root], -1)
    marginal_lower = linalg.lq(y_rows, graded=True, ends_triangular=is_noise_triangular)[0]
    x_cov, y_cov, marginal = (
        Dense.from_leaves(linalg.zero_negligible_pivots(lower, maybe_singular))
        for lower in (x_lower, y_lower, marginal_lower)
    )
    return Update(
        cov=x_cov,
        shift=lambda: linalg.matvec(loadings, y_cov.whiten(y - mean)),
        gain=lambda: linalg.solve_rows(y_cov.lower, loadings, transpose=True),
        distance=lambda: marginal.squared_mahalanobis(y, mean),
        log_det=marginal.log_det(),
        rank=noise.dim,
    )


def _update_in_information_form(
    prior: Covariance, matrix: Matrix, noise: Covariance, y: Vector, mean: Vector
) -> Update:
    """Whiten both sides, which leaves a ridge regression. The cost is linear in y's size."""
    problem = "has a zero variance, which with so many outputs needs gj.Semidefinite noise"
    is_valid = require(noise.rank() == noise.dim, "noise", problem)
    root = compute_compact_root(prior)
    signal = transform_root(prior, matrix) if is_diagonal(prior) else linalg.matmul(matrix, root)
    design = linalg.map_columns(noise.whiten, signal)
    ridge = linalg.Ridge.from_design(design + fill_where(~is_valid, jnp.nan, root.dtype)[..., None, None])
    whitened = noise.whiten(y - mean)
    fitted, solution = linalg.solve_tall_ridge(ridge, whitened)

    def compute_gain() -> Matrix:
        on_whitened = linalg.matmul(ridge.shrink_root(root), ridge.basis)
        return linalg.map_columns(lambda row: noise.solve(noise.unwhiten(row)), on_whitened.mT).mT

    return Update(
        cov=Dense.from_wide_root(fitted.shrink_root(root), False),
        shift=lambda: linalg.matvec(root, solution),
        gain=compute_gain,
        distance=lambda: ridge.compute_minimum(whitened, solution),
        log_det=noise.log_det() + fitted.log_det(),
        rank=noise.dim,
    )


def _update_with_singular_noise(
    prior: Covariance, matrix: Matrix, noise: Covariance, y: Vector, mean: Vector
) -> Update:
    """The covariance form on the linearly independent rows of the joint root.

    They are selected without comparing the noise with the signal, which may be many orders larger.
    """
    root, noise_root, output_count = compute_compact_root(prior), compute_compact_root(noise), noise.dim
    y_root, x_root = make_joint_rows(root, matrix, noise_root)
    signal_scale, noise_scale = linalg.matvec(jnp.abs(matrix), linalg.norm(root)), linalg.norm(noise_root)
    is_noisy, combinations, exact = _find_exact_outputs(y_root[..., : root.shape[-1]], signal_scale, noise_root)
    # What an exact output determines must end exact; what a very precise one nearly determines must not.
    free_root = Semidefinite.from_cancelled_root(exact.compute_remainder(root), linalg.norm(root)).root
    free = Span.find(free_root, tolerance=linalg.get_rounding_level(root) / 2 * linalg.norm(root))
    keep = is_noisy | exact.keep
    rows = linalg.concatenate([y_root, x_root], -2)
    lower = Span.from_rows(rows, linalg.concatenate([keep, free.keep], -1, event_ndim=1)).lower
    y_lower = lower[..., :output_count, :output_count]
    # Each other coordinate of x is a linear function of the free ones and of the exact combinations of outputs.
    weights = free.compute_weights(free_root)
    determined = exact.compute_loadings(root - linalg.matmul(weights, root))
    exact_gain = linalg.matmul(linalg.solve_rows(exact.lower, determined, transpose=True), combinations)
    loadings = linalg.matmul(weights, lower[..., output_count:, :output_count])
    # Factored again, so that the evidence skips x's rows.
    marginal = Span.from_rows(y_root, keep)
    truncated = noise_scale + jnp.where((prior.rank() < prior.dim)[..., None] & is_semidefinite(prior), signal_scale, 0)
    return Update(
        cov=Semidefinite.from_leaves(linalg.matmul(weights, lower[..., output_count:, output_count:])),
        shift=lambda: linalg.matvec(loadings, linalg.solve(y_lower, y - mean)) + linalg.matvec(exact_gain, y - mean),
        gain=lambda: linalg.solve_rows(y_lower, loadings, transpose=True) + exact_gain,
        distance=lambda: marginal.compute_distance(y_root, y, mean, signal_scale + noise_scale, truncated),
        log_det=marginal.compute_log_det(y_root),
        rank=keep.sum(-1, dtype=root.dtype),
        is_independent=keep,
        exact_combinations=combinations,
    )


def _find_exact_outputs(signal: Matrix, signal_scale: Vector, noise_root: Matrix) -> tuple[Mask, Square, Span]:
    """The outputs with independent noise, the combinations of outputs that cancel the noise, and their span."""
    noisy = Span.find(noise_root)
    weights = noisy.compute_weights(noise_root)
    scale = signal_scale + linalg.matvec(jnp.abs(weights), signal_scale)
    tolerance = linalg.get_rounding_level(signal) / 2 * scale
    combinations = jnp.eye(signal.shape[-2], dtype=signal.dtype) - weights
    return noisy.keep, combinations, Span.find(linalg.matmul(combinations, signal), ~noisy.keep, tolerance)
