"""Squared distances through a triangular factor: the inner loop of every dense density."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from gaussjax.core.custom_rules import apply_jvp
from gaussjax.core.shapes import Matrix, Rows, Scalar, Square, Vector, Weights, is_at_least, pad_to
from gaussjax.linalg.arrays import (
    apply_with_axis_last,
    compute_residual,
    concatenate,
    diagonal,
    find_row_axis,
    get_batch_shape,
    subtract_terms,
    sum_terms,
    xla_matvec,
)
from gaussjax.linalg.dispatch import Operation, is_worth_inverting, tuning
from gaussjax.linalg.gram import sum_rows_in_tiles
from gaussjax.linalg.log_det import log_abs_det
from gaussjax.linalg.products import matvec
from gaussjax.linalg.sums import squared_norm, sum_last_axis
from gaussjax.linalg.triangular import solve, solve_rows


def squared_mahalanobis(triangle: Square, x: Vector, mean: Vector, *, inverted: bool = False) -> Scalar:
    """|L⁻¹(x − mean)|², where `triangle` is L, or L⁻¹ if `inverted`. An infinite x gives NaN."""
    batch_shape = get_batch_shape(triangle, x, mean)
    ndim = len(batch_shape)
    operands = pad_to(triangle, ndim + 2), pad_to(x, ndim + 1), pad_to(mean, ndim + 1)
    distance = functools.partial(_squared_mahalanobis, inverted=inverted)
    axis = find_row_axis(operands[0], batch_shape, tuning.MIN_SHARING_VECTORS)  # the derivative needs rows last too
    return distance(*operands) if axis is None else apply_with_axis_last(distance, axis, *operands)


def mahalanobis_plus_log_det(lower: Square, x: Vector, mean: Vector) -> Scalar:
    """`squared_mahalanobis` + log det(L Lᵀ)."""
    return _mahalanobis_plus_log_det(lower, x, mean)


def sum_squared_mahalanobis(lower: Square, x: Rows, mean: Vector, weights: Weights | None) -> Scalar:
    """`squared_mahalanobis`, summed over rows. Its gradient needs only their whitened Gram matrix."""
    return _sum_squared_mahalanobis(lower, x, mean, *(() if weights is None else (weights,)))


def solved_squared_norm(lower: Square, root: Matrix) -> Scalar:
    """The sum of the squares of L⁻¹ root."""
    return _solved_squared_norm(lower, root)


def _whiten_rows(lower: Square, mean: Vector, rows: Rows) -> Rows:
    return solve_rows(lower, compute_residual(rows, mean[..., None, :]))


def _whiten_tangent(lower: Square, d_lower: Square) -> Square:
    return solve_rows(lower, jnp.tril(d_lower).mT).mT


def _apply_jvp(primals: tuple[Array, ...], tangents: Any, *, inverted: bool) -> tuple[Scalar, Scalar]:
    if inverted:
        z, dz = apply_jvp(lambda m, x, mean: matvec(jnp.tril(m), compute_residual(x, mean)), primals, tangents)
        return squared_norm(z), 2 * jnp.sum(z * dz, -1)
    (lower, x, mean), (d_lower, dx, d_mean) = primals, tangents
    z = solve(lower, compute_residual(x, mean))
    score = solve(lower, z, transpose=True)
    if d_lower is None or not is_worth_inverting(lower, z):
        d_residual = subtract_terms(dx, [d_mean])
        in_residual = None if d_residual is None else jnp.sum(score * d_residual, -1)
        outer = score[..., None] * z[..., None, :]
        in_factor = None if d_lower is None else jnp.sum(outer * jnp.tril(d_lower), (-2, -1))
        return squared_norm(z), 2 * subtract_terms(in_residual, [in_factor])
    # Whiten the few tangents of the parameters, and not the many rows.
    stretch, shift = _whiten_tangent(lower, d_lower), solve(lower, jnp.zeros_like(mean) if d_mean is None else d_mean)
    in_x = None if dx is None else jnp.sum(score * dx, -1)
    if lower.shape[-3] == mean.shape[-2] == 1 and is_at_least(z.size * z.dtype.itemsize, tuning.MAX_WHITENED_BYTES):
        coefficients = concatenate([stretch, shift[..., None]], -1)[..., 0, :, :]
        in_parameters = _row_quadratic(lower[..., 0, :, :], x, mean[..., 0, :], coefficients)
        return _squared_mahalanobis(*primals, inverted=False), 2 * subtract_terms(in_x, [in_parameters])
    return squared_norm(z), 2 * subtract_terms(in_x, [jnp.sum(z * (xla_matvec(stretch, z) + shift), -1)])


def _evaluate_quadratic(lower: Square, x: Rows, mean: Vector, coefficients: Matrix) -> Array:
    """zᵀ(W z + v) for each whitened row z, where `coefficients` is [W v]."""
    z, coefficients = _whiten_rows(lower, mean, x), coefficients[..., None, :, :]
    return jnp.sum(z * (xla_matvec(coefficients[..., :-1], z) + coefficients[..., -1]), -1)


def _transpose_quadratic(cotangent: Weights, lower: Square, x: Rows, mean: Vector, _: Any) -> Matrix:
    """It holds only one tile of the whitened rows."""
    first, second = sum_rows_in_tiles(functools.partial(_whiten_rows, lower, mean), x, cotangent)
    return jnp.concatenate([second, first[..., None]], -1)


def _sum_distances(lower: Square, x: Rows, mean: Vector, weights: Weights | None = None) -> Scalar:
    distances = squared_mahalanobis(lower[..., None, :, :], x, mean[..., None, :])
    return jnp.sum(distances if weights is None else weights * distances, -1)


def _apply_sum_jvp(primals: Any, tangents: Any) -> tuple[Scalar, Scalar]:
    (lower, x, mean), (d_lower, dx, d_mean) = primals[:3], tangents[:3]
    weights, d_weights = (primals[3], tangents[3]) if primals[3:] else (None, None)
    whiten = functools.partial(_whiten_rows, lower, mean)
    first, second = sum_rows_in_tiles(whiten, x, weights)
    terms = []
    if d_lower is not None:
        terms.append(-2 * jnp.sum(second * _whiten_tangent(lower, d_lower), (-2, -1)))
    if d_mean is not None:
        terms.append(-2 * jnp.sum(first * solve(lower, d_mean), -1))
    if dx is not None:
        weighted = whiten(x) if weights is None else weights[..., None] * whiten(x)
        terms.append(2 * jnp.sum(weighted * solve_rows(lower, dx), (-2, -1)))
    if d_weights is not None:
        terms.append(jnp.sum(d_weights * squared_norm(whiten(x)), -1))
    total = diagonal(second).sum(-1)
    return total, jnp.broadcast_to(sum_terms(terms), total.shape)


_squared_mahalanobis = Operation("squared_mahalanobis", (2, 1, 1))
_squared_mahalanobis.define_jvp(_apply_jvp)
_row_quadratic = Operation("row_quadratic", (2, 2, 1, 2), _evaluate_quadratic)
_row_quadratic.define_transpose(_transpose_quadratic)
_sum_squared_mahalanobis = Operation("sum_squared_mahalanobis", (2, 2, 1, 1), _sum_distances)
_sum_squared_mahalanobis.define_jvp(_apply_sum_jvp)
_mahalanobis_plus_log_det = Operation(
    "mahalanobis_plus_log_det",
    (2, 1, 1),
    lambda lower, x, mean: squared_mahalanobis(lower, x, mean) + 2 * log_abs_det(lower),
)
_solved_squared_norm = Operation(
    "solved_squared_norm", 2, lambda lower, root: sum_last_axis(squared_norm(solve_rows(lower, root.mT)))
)
