"""Re-triangularising a square root: A = L Q, so that L Lᵀ = A Aᵀ without forming A Aᵀ."""

from typing import Any

import jax.numpy as jnp

from gaussjax.core.shapes import Mask, Matrix, Square
from gaussjax.linalg.arrays import diagonal, diagonal_matrix
from gaussjax.linalg.dispatch import Operation
from gaussjax.linalg.products import matmul
from gaussjax.linalg.triangular import solve_rows


def lq(
    a: Matrix, keep: Mask | None = None, *, graded: bool = False, ends_triangular: bool = False
) -> tuple[Square, Matrix]:
    """Lower-triangular L with a non-negative diagonal, and Q with orthonormal rows.

    Args:
        a: `(..., m, n)`.
        keep: `(..., m)`. Other rows are skipped: L has the identity's row and column there, and Q a zero row.
        graded: Keep small columns accurate beside columns that are many orders larger.
        ends_triangular: A promise that the last m columns are lower-triangular, which saves work.
    """
    if 0 in a.shape[-2:]:
        return jnp.zeros((*a.shape[:-1], a.shape[-2]), a.dtype), a
    return _lq(a, *(() if keep is None else (keep,)), graded=graded, ends_triangular=ends_triangular)


def reorthogonalize(lower: Square, basis: Matrix, keep: Mask | None = None) -> tuple[Square, Matrix]:
    """A second pass on a result of `lq`. Gram-Schmidt's Q is orthogonal only to eps times the condition number."""
    correction, basis = lq(basis, keep, graded=True)
    return matmul(lower, correction), basis


def _solve_columns(lower: Square, columns: Matrix, transpose: bool = False) -> Matrix:
    """L⁻¹ columns, with 1 in place of a zero pivot."""
    invertible = lower + diagonal_matrix((diagonal(lower) == 0).astype(lower.dtype))
    return solve_rows(invertible, columns.mT, transpose=transpose).mT


def _apply_jvp(lower: Square, basis: Matrix, tangent: Matrix) -> Square:
    """The change seen in the old basis, less the rotation that makes it triangular again."""
    change = matmul(tangent, basis.mT)
    upper = jnp.triu(_solve_columns(lower, change), 1)
    return change - matmul(lower, upper - upper.mT)


def _apply_vjp(lower: Square, basis: Matrix, cotangent: Square) -> Matrix:
    product = matmul(lower.mT, cotangent)
    return matmul(cotangent - _solve_columns(lower, jnp.triu(product - product.mT, 1), transpose=True), basis)


def _differentiate(primals: Any, tangents: Any, **options: bool) -> tuple[Any, Any]:
    lower, basis = _lq(*primals, **options)
    tangent = tangents[0] if len(primals) == 1 else jnp.where(primals[1][..., None], tangents[0], 0)
    d_lower = _lq_jvp(lower, basis, tangent)
    return (lower, basis), (d_lower, _solve_columns(lower, tangent - matmul(d_lower, basis)))


_lq = Operation("lq", (2, 1), multiple_results=True)
_lq_jvp = Operation("lq_jvp", 2, _apply_jvp)
_lq_vjp = Operation("lq_vjp", 2, _apply_vjp)
_lq.define_jvp(_differentiate)
_lq_jvp.define_transpose(lambda cotangent, lower, basis, _: _lq_vjp(lower, basis, cotangent))
_lq_vjp.define_transpose(lambda cotangent, lower, basis, _: _lq_jvp(lower, basis, cotangent))
