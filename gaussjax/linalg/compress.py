"""Shrinking a square root or a least-squares problem, with derivatives that need no full rank."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core import varying
from gaussjax.core.custom_rules import apply_jvp, call_with_rule
from gaussjax.core.shapes import Matrix, Square, Vector
from gaussjax.linalg.arrays import diagonal, join_blocks, split_blocks
from gaussjax.linalg.block_lq import block_lq
from gaussjax.linalg.dispatch import Operation, tuning, use_backend
from gaussjax.linalg.lq import lq, reorthogonalize
from gaussjax.linalg.pivoted import find_independent_rows
from gaussjax.linalg.products import gram, matmul, matvec
from gaussjax.linalg.sums import squared_norm
from gaussjax.linalg.triangular import solve, solve_rows

_MIN_PIVOT_ROUNDINGS = 1000  # of its row's norm; a smaller pivot has over 0.1% of rounding error


def compress_root(a: Matrix) -> Square:
    """The L of `lq`, with the tangent dA Qᵀ, which gives L Lᵀ its derivative at any rank.

    That tangent is not triangular, so the result must be used as a general matrix.
    """
    return _compress(a, triangular_rows=0, refine=False, order=0)[0]


def update_root(a: Matrix, b: Matrix, c: Matrix, *, refine: bool) -> tuple[Square, Matrix, Square]:
    """`block_lq`, whose last block has the tangent of `compress_root`.

    With `refine`, a second pass runs if a row cancels to a small fraction of its norm, as under a diffuse prior.
    """
    return _update(a, b, c, refine=refine)


def restore_triangle(lower: Square) -> Square:
    """A result of `compress_root`, with a triangular tangent."""
    return _restore_triangle(lower)


def compress_least_squares(matrix: Matrix, y: Vector) -> tuple[Square, Vector, Vector, Vector]:
    """W, z, h and r such that |y − A x|² = |z − W x|² − 2 hᵀx + |r|², with W square and independent of y.

    h is 0. It carries the part of the derivative that z cannot where W is singular.
    """
    lower, basis = _compress(matrix.mT, triangular_rows=0, refine=False, order=0)
    basis = lax.stop_gradient(basis)
    # This repeats Gram-Schmidt's own projections on y, which is stable even where Q has lost its orthogonality.
    overlaps = jnp.tril(gram(basis), -1) + jnp.eye(basis.shape[-2], dtype=basis.dtype)
    z = solve(overlaps, matvec(basis, y))
    tilt = keep_derivative(matvec(matrix.mT, y) - matvec(lower, z))
    return lower.mT, z, tilt, y - matvec(basis.mT, z)


@jax.custom_jvp
def keep_derivative(x: Array) -> Array:
    """Zero, with the derivative of `x`."""
    return jnp.zeros_like(x)


keep_derivative.defjvp(lambda primals, tangents: (call_with_rule(keep_derivative, *primals), tangents[0]))


def _has_cancelled(pivots: Vector, squared_norms: Vector) -> Array:
    pivots = pivots / (_MIN_PIVOT_ROUNDINGS * jnp.finfo(pivots.dtype).eps)
    return jnp.any((pivots != 0) & (pivots**2 < squared_norms))


def _factor(a: Matrix, *, triangular_rows: int, refine: bool, order: int) -> tuple[Square, Matrix]:
    """`order` counts the derivatives being taken. A second one needs Q orthonormal even where rows are dependent."""
    if order >= 2:
        with use_backend("reference"):
            return lq(a, graded=True)
    lower, basis = lq(a, graded=True)
    if not refine or a.shape[-2] > tuning.MAX_GRAM_SCHMIDT_ROWS:
        return lower, basis
    needs_pass = _has_cancelled(diagonal(lower), squared_norm(lower))
    return lax.cond(needs_pass, reorthogonalize, lambda *factors: factors, lower, basis)


def _factor_blocks(a: Matrix, b: Matrix, c: Matrix, *, refine: bool) -> tuple[Square, Matrix, Square]:
    top, middle, bottom = blocks = block_lq(a, b, c, graded=True)
    if not refine or a.shape[-2] + c.shape[-2] > tuning.MAX_GRAM_SCHMIDT_ROWS:
        return blocks

    def factor_twice() -> tuple[Square, Matrix, Square]:
        return split_blocks(reorthogonalize(*lq(join_blocks(a, b, c), graded=True))[0], a.shape[-2])

    needs_pass = _has_cancelled(diagonal(top), squared_norm(top))
    needs_pass |= _has_cancelled(diagonal(bottom), squared_norm(middle) + squared_norm(bottom))
    return lax.cond(needs_pass, factor_twice, lambda: blocks)


def _apply_update_jvp(primals: Any, tangents: Any, *, refine: bool) -> tuple[Any, Any]:
    count = primals[0].shape[-2]

    def factor_joined(*blocks: Matrix) -> tuple[Square, Matrix, Square]:
        return split_blocks(_compress(join_blocks(*blocks), triangular_rows=count, refine=refine, order=0)[0], count)

    return apply_jvp(factor_joined, primals, tangents)


def _solve_on_range(lower: Square, columns: Matrix) -> Matrix:
    """An X with L X = columns, from the independent rows of L. The columns must be in its range."""
    constant = lax.stop_gradient(lower)
    keep = find_independent_rows(constant)
    factor, basis = reorthogonalize(*lq(constant, keep, graded=True), keep)
    return lax.custom_linear_solve(
        lambda x: matmul(lower, x),
        varying.match_axes(columns, lower)[0],
        lambda _, x: matmul(basis.mT, solve_rows(factor, x.mT).mT),
        lambda _, x: solve_rows(factor, matmul(basis, x).mT, transpose=True).mT,
    )


def _apply_compress_jvp(
    primals: Any, tangents: Any, *, triangular_rows: int, refine: bool, order: int
) -> tuple[Any, Any]:
    """The first `triangular_rows` rows are rotated to stay triangular, which divides by their pivots."""
    lower, basis = _compress(*primals, triangular_rows=triangular_rows, refine=refine, order=order + 1)
    d_lower, count = matmul(tangents[0], basis.mT), triangular_rows
    if count:
        upper = jnp.triu(solve_rows(lower[..., :count, :count], d_lower[..., :count, :].mT).mT, 1)
        rotated = jnp.pad(matmul(lower, upper.mT), [(0, 0)] * (lower.ndim - 1) + [(0, lower.shape[-1] - count)])
        d_lower += rotated - matmul(lower[..., :count], upper)
    if order == 0:  # only this rule uses Q as a function of the input
        return (lower, basis), (d_lower, jnp.zeros_like(basis))
    return (lower, basis), (d_lower, _solve_on_range(lower, tangents[0] - matmul(d_lower, basis)))


def _apply_restore_jvp(primals: Any, tangents: Any) -> tuple[Square, Square]:
    return restore_triangle(*primals), apply_jvp(lambda root: lq(root)[0], primals, tangents)[1]


_compress = Operation("compress_root", 2, _factor, multiple_results=True)
_compress.define_jvp(_apply_compress_jvp)
_update = Operation("update_root", 2, _factor_blocks, multiple_results=True)
_update.define_jvp(_apply_update_jvp)
_restore_triangle = Operation("restore_triangle", 2, jnp.positive)
_restore_triangle.define_jvp(_apply_restore_jvp)
