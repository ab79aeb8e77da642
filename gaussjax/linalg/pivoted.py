"""Rank decisions. Each is relative to a row's scale, so that it ignores units.

The residual of a row given the pivot rows is a linear combination of rows, and carries the rounding error of each.
Every threshold on its variance is therefore multiplied by 1 + |w|², where w holds the regression weights.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core import varying
from gaussjax.core.custom_rules import call_with_rule
from gaussjax.core.modes import standard_promotion
from gaussjax.core.nan import propagate_nan
from gaussjax.core.shapes import Mask, Matrix, Square, Vector
from gaussjax.linalg.arrays import diagonal, einsum
from gaussjax.linalg.dispatch import Operation
from gaussjax.linalg.products import matmul
from gaussjax.linalg.sums import norm, squared_norm
from gaussjax.linalg.triangular import solve_rows


def get_rounding_level(matrix: Matrix) -> float:
    """The fraction of the norm of a row of a root that rounding can leave where the exact result is 0."""
    return 8 * float((matrix.shape[-2] + 2) ** 0.5 * jnp.finfo(matrix.dtype).eps)


def find_independent_rows(root: Matrix, among: Mask | None = None, tolerance: Vector | None = None) -> Mask:
    """A largest set of linearly independent rows, taking the most independent first.

    Args:
        root: `(..., d, m)`.
        among: `(..., d)`, the rows that may be selected.
        tolerance: `(..., d)`, the norm of each row's error, where it exceeds the rounding of the row itself.
    """
    root = lax.stop_gradient(root if among is None else jnp.where(among[..., None], root, 0))
    if root.size == 0:
        return jnp.zeros(root.shape[:-1], bool)
    level = get_rounding_level(root) / 2
    scale = norm(root) if tolerance is None else jnp.maximum(norm(root), lax.stop_gradient(tolerance) / level)
    return _select_rows(root / jnp.where(scale == 0, 1, scale)[..., None], threshold=level**2)


def _run_gram_schmidt(rows: Matrix, *, threshold: float) -> Mask:
    max_rank = min(rows.shape[-2:])
    State = tuple[Array, Matrix, Matrix, Mask, Mask]

    def select_pivot(residuals: Matrix, weights: Matrix, keep: Mask) -> Mask:
        variances = squared_norm(residuals)
        return _mark_largest(variances, ~keep & (variances > threshold * (1 + squared_norm(weights))))

    def eliminate_pivot(state: State) -> State:
        step, residuals, weights, keep, pivot = state
        direction = _get_row(residuals, pivot)
        variance = jnp.where(pivot.any(-1), squared_norm(direction), 1)
        slopes = (einsum("...ij,...j->...i", residuals, direction) / variance[..., None])[..., None]
        combination = (jnp.arange(max_rank) == step).astype(rows.dtype) - _get_row(weights, pivot)
        residuals, weights = residuals - slopes * direction[..., None, :], weights + slopes * combination[..., None, :]
        return step + 1, residuals, weights, keep | pivot, select_pivot(residuals, weights, keep | pivot)

    weights, keep = jnp.zeros_like(rows[..., :max_rank]), jnp.zeros_like(rows[..., 0], bool)
    start = jnp.int32(0), rows, weights, keep, select_pivot(rows, weights, keep)
    return varying.while_loop(lambda state: (state[0] < max_rank) & state[4].any(), eliminate_pivot, start)[3]


def pivoted_cholesky(matrix: Square, threshold: float) -> Square:
    """Pivoted Cholesky of the correlations. The columns without a pivot are zero.

    A coordinate is a pivot only if over `threshold` · (1 + |w|²) of its variance is left.
    """
    if matrix.size == 0:
        return matrix
    matrix = (matrix + matrix.mT) / 2
    root, order, is_pivot = _factor_pivoted(lax.stop_gradient(matrix), threshold=threshold)
    return attach_root_derivative(matrix, root, order, is_pivot)


class _Elimination(NamedTuple):
    """The loop state of pivoted Cholesky."""

    step: Array
    columns: Square  # of the factor, stored as rows
    weights: Square  # [i, k] is the regression weight of coordinate i on the pivot of step k
    remaining: Vector  # variance given the pivots; −inf for a coordinate that has been a candidate
    compensation: Vector  # the rounding error of `remaining`, for Kahan summation
    order: Array
    pivot: Mask  # the candidate of this step


def _run_pivoted_cholesky(matrix: Square, *, threshold: float) -> tuple[Square, Array, Mask]:
    dim, variances = matrix.shape[-1], diagonal(matrix)
    # Scaling by powers of two adds no rounding error.
    scale = jnp.ldexp(jnp.ones_like(variances), jnp.frexp(variances)[1] // 2)
    scaled = matrix / scale[..., None] / scale[..., None, :]
    units = jnp.where(variances > 0, diagonal(scaled), 1)
    stddev = jnp.sqrt(units)

    def select_pivot(remaining: Vector, weights: Square) -> Mask:
        return _mark_largest(remaining / units, remaining > threshold * (units + squared_norm(weights)))

    def eliminate_pivot(state: _Elimination) -> _Elimination:
        step, columns, weights, remaining, compensation, order, pivot = state
        index = jnp.argmax(pivot, -1).astype(order.dtype)
        explained = einsum("...k,...ki->...i", _get_row(columns.mT, pivot), columns)
        covariances = _get_row(scaled, pivot) - explained
        variance, unit = (_get_row(vector[..., None], pivot) for vector in (covariances, units))
        pivot_weights = _get_row(weights, pivot)
        # The candidate must pass again with the variance that its column is divided by.
        is_valid = variance > threshold * (unit + squared_norm(pivot_weights)[..., None])
        pivot_stddev = jnp.sqrt(jnp.where(is_valid, variance, 1))
        column = jnp.where(is_valid & ~jnp.isneginf(remaining), covariances / pivot_stddev, 0)
        combination = jnp.where(jnp.arange(dim) == step, _get_row(stddev[..., None], pivot), 0) - pivot_weights
        weights += (column / pivot_stddev)[..., None] * combination[..., None, :]
        change = compensation - column**2
        updated = jnp.where(pivot, -jnp.inf, remaining + change)
        compensation = jnp.where(jnp.isneginf(updated), 0, change - (updated - remaining))
        columns, order = columns.at[..., step, :].set(column), order.at[..., step].set(index)
        return _Elimination(step + 1, columns, weights, updated, compensation, order, select_pivot(updated, weights))

    zeros, remaining = jnp.zeros_like(scaled), jnp.where(variances > 0, units, -jnp.inf)
    order = jnp.zeros_like(units, jnp.int32)
    start = _Elimination(
        jnp.int32(0), zeros, zeros, remaining, jnp.zeros_like(units), order, select_pivot(remaining, zeros)
    )
    result = varying.while_loop(lambda state: state.pivot.any(), eliminate_pivot, start)
    root = propagate_nan(scale[..., None] * result.columns.mT, scaled)  # a NaN entry must not pass for a zero one
    return root, result.order, jnp.any(result.columns != 0, -1)


@jax.custom_jvp
def attach_root_derivative(matrix: Square, root: Square, order: Array, is_pivot: Mask) -> Square:
    """`root`, differentiated as a function of `matrix` at fixed pivots, in O(d²) memory.

    Args:
        matrix: `(..., d, d)`, symmetric.
        root: A root of `matrix` such that the rows `order` are lower-triangular in the columns `is_pivot`.
        order: `(..., d)`, the pivot row of each column.
        is_pivot: `(..., d)`. The other columns of `root` are zero.
    """
    return root


@attach_root_derivative.defjvp
def _differentiate_root(primals: Any, tangents: Any) -> tuple[Square, Square]:
    with standard_promotion():
        root, (order, is_pivot) = call_with_rule(attach_root_derivative, *primals), primals[2:]
        identity = jnp.eye(root.shape[-1], dtype=root.dtype)

        def take_pivot_rows(matrix: Square, fill: Square | int = 0) -> Square:
            return jnp.where(is_pivot[..., None], jnp.take_along_axis(matrix, order[..., None], -2), fill)

        lower = take_pivot_rows(root, identity)
        change = solve_rows(lower, take_pivot_rows(tangents[0]).mT)
        whitened = solve_rows(lower, take_pivot_rows(change).mT)
        return root, change - matmul(root, jnp.triu(whitened) - identity * whitened / 2)


def _mark_largest(sizes: Array, is_eligible: Mask) -> Mask:
    """A one-hot mask of the largest eligible entry, or all False if there is none."""
    index = lax.broadcasted_iota(int, sizes.shape, sizes.ndim - 1)
    return (index == jnp.argmax(jnp.where(is_eligible, sizes, -1), -1, keepdims=True)) & is_eligible


def _get_row(matrix: Matrix, one_hot: Mask) -> Vector:
    """The row that `one_hot` marks, or zeros if it marks none."""
    row = jnp.take_along_axis(matrix, jnp.argmax(one_hot, -1)[..., None, None], -2)[..., 0, :]
    return jnp.where(one_hot.any(-1, keepdims=True), row, 0)


# As operations they see the axes of `vmap` as batch axes, so each loop has one scalar predicate, as `checkify` needs.
_select_rows = Operation("select_rows", 2, _run_gram_schmidt)
_factor_pivoted = Operation("factor_pivoted", 2, _run_pivoted_cholesky, multiple_results=True)
