"""`lq` of a matrix that is assembled first. A back end can fuse the steps, and the derivative takes them apart."""

import math

import jax.numpy as jnp
from jax import Array

from gaussjax.core.shapes import Mask, Matrix, Square, Vector
from gaussjax.linalg.arrays import join_blocks, split_blocks
from gaussjax.linalg.dispatch import Operation
from gaussjax.linalg.lq import lq
from gaussjax.linalg.triangular import cholesky_solve


def block_lq(
    a: Matrix, b: Matrix, c: Matrix, *, graded: bool = False, triangular: bool = False
) -> tuple[Square, Matrix, Square]:
    """The L of `lq` for [[a, b], [c, 0]], as its three blocks. The last one's columns may have either sign.

    `triangular` is a promise that b and c are square and lower-triangular.
    """
    return _block_lq(a, b, c, graded=graded, triangular=triangular)


def permuted_lq(lower: Square, order: Array) -> Square:
    """The triangular factor of the rows `order` of a triangle. An index past the end gives NaN."""
    return _permuted_lq(lower, order)


def masked_lq_solve(lower: Square, keep: Mask, x: Vector) -> tuple[Square, Matrix, Vector]:
    """L and Q of `lq(tril(lower), keep)`, and (L Lᵀ)⁻¹ x."""
    factor, basis, solution = _masked_lq_solve(lower, keep, x)
    shape = (*jnp.broadcast_shapes(lower.shape[:-2], keep.shape[:-1]), *lower.shape[-2:])  # without x's extra axes
    return factor.reshape(shape), basis.reshape(shape), solution


def _factor_blocks(a: Matrix, b: Matrix, c: Matrix, *, graded: bool, triangular: bool) -> tuple[Square, Matrix, Square]:
    return split_blocks(lq(join_blocks(a, b, c), graded=graded)[0], a.shape[-2])


def _factor_permuted(lower: Square, order: Array) -> Square:
    if math.prod(order.shape[:-1]) == 1:
        return lq(jnp.take(jnp.tril(lower), order.ravel(), -2, mode="fill"))[0]
    return lq(jnp.take_along_axis(jnp.tril(lower), order[..., None], -2))[0]


def _factor_and_solve(lower: Square, keep: Mask, x: Vector) -> tuple[Square, Matrix, Vector]:
    factor, basis = lq(jnp.tril(lower), keep, ends_triangular=True)
    return factor, basis, cholesky_solve(factor, x)


_block_lq = Operation("block_lq", 2, _factor_blocks, multiple_results=True)
_permuted_lq = Operation("permuted_lq", (2, 1), _factor_permuted)
_masked_lq_solve = Operation("masked_lq_solve", (2, 1, 1), _factor_and_solve, multiple_results=True)
