"""Solving with a lower-triangular factor. The upper triangle is never read, and a zero pivot gives NaN."""

from typing import Any

import chex
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core.shapes import Matrix, Square, Vector
from gaussjax.linalg.arrays import count_matrices, diagonal, diagonal_matrix, subtract_terms
from gaussjax.linalg.dispatch import Operation, is_worth_inverting
from gaussjax.linalg.materialize import materialize
from gaussjax.linalg.products import matvec
from gaussjax.linalg.sums import sum_last_axis

_MIN_PIVOT_ROUNDINGS = 4  # of its row's length

_solve = Operation("solve", (2, 1))


def solve(lower: Square, x: Vector, *, transpose: bool = False) -> Vector:
    """L⁻¹x, or L⁻ᵀx. A factor that many vectors share is not copied for each."""
    chex.assert_axis_dimension(x, -1, lower.shape[-1])
    return _solve(lower, x, transpose=transpose)


def _apply_jvp(primals: tuple[Square, Vector], tangents: Any, *, transpose: bool) -> tuple[Vector, Vector]:
    (lower, x), (d_lower, dx) = primals, tangents
    z = solve(lower, x, transpose=transpose)
    product = None if d_lower is None else matvec(jnp.tril(d_lower).mT if transpose else jnp.tril(d_lower), z)
    return z, solve(lower, subtract_terms(dx, [product]), transpose=transpose)


_solve.define_jvp(_apply_jvp)
_solve.define_transpose(lambda cotangent, lower, _, *, transpose: solve(lower, cotangent, transpose=not transpose))


def solve_rows(lower: Square, rows: Matrix, *, transpose: bool = False) -> Matrix:
    """`solve` for each row: rows L⁻ᵀ, or rows L⁻¹."""
    return solve(lower[..., None, :, :], rows, transpose=transpose)


def cholesky_solve(lower: Square, x: Vector) -> Vector:
    """(L Lᵀ)⁻¹ x."""
    return solve(lower, solve(lower, x), transpose=True)


def solve_and_multiply(matrix: Matrix, lower: Square, x: Vector) -> Vector:
    """matrix L⁻¹ x. Many vectors meet the two as one product."""
    if count_matrices(matrix) == count_matrices(lower) and is_worth_inverting(lower, x):
        return matvec(solve_rows(lower, matrix, transpose=True), x)
    return matvec(matrix, solve(lower, x))


def invert(lower: Square) -> Square:
    return solve_rows(lower, jnp.eye(lower.shape[-1], dtype=lower.dtype), transpose=True)


def squared_row_norms(lower: Square) -> Vector:
    """The diagonal of L Lᵀ."""
    return sum_last_axis(lower, jnp.tri(lower.shape[-1], dtype=lower.dtype), map_fn=_square_selected)


def _square_selected(entry: Array, is_selected: Array) -> Array:
    return jnp.where(is_selected == 0, 0, entry) ** 2


def zero_negligible_pivots(lower: Square, maybe_singular: Array | bool = True) -> Square:
    """Set to 0 each pivot that is only rounding error, so that a singular result gives no plausible density."""
    if maybe_singular is False:
        return lower
    constant = lax.stop_gradient(lower)
    pivots = diagonal(constant)
    is_negligible = jnp.square(pivots / (_MIN_PIVOT_ROUNDINGS * jnp.finfo(lower.dtype).eps)) < squared_row_norms(
        constant
    )
    is_negligible &= jnp.asarray(maybe_singular)[..., None]
    return lower - diagonal_matrix(materialize(jnp.where(is_negligible, pivots, 0)))
