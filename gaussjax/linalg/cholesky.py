"""The Cholesky factorisation."""

import jax.numpy as jnp
from jax import Array

from gaussjax.core.shapes import Square
from gaussjax.linalg.dispatch import Operation
from gaussjax.linalg.pivots import find_mirrored_entries
from gaussjax.linalg.products import matmul
from gaussjax.linalg.triangular import solve_rows


def cholesky(matrix: Square) -> Square:
    """The lower factor, or NaN for a matrix that is asymmetric or not positive definite to working precision."""
    return _cholesky(matrix)


def is_symmetric(matrix: Square) -> Array:
    return jnp.all(find_mirrored_entries(matrix), (-2, -1))


def _halve_diagonal(matrix: Square) -> Square:
    """The lower triangle, with half of the diagonal."""
    dim = matrix.shape[-1]
    return matrix * (jnp.tri(dim, dtype=matrix.dtype) + jnp.tri(dim, k=-1, dtype=matrix.dtype)) / 2


def _apply_jvp(lower: Square, tangent: Square) -> Square:
    whitened = solve_rows(lower, solve_rows(lower, tangent).mT)
    return matmul(lower, _halve_diagonal((whitened + whitened.mT) / 2))


def _apply_vjp(lower: Square, cotangent: Square) -> Square:
    inner = _halve_diagonal(matmul(lower.mT, cotangent))
    result = solve_rows(lower, solve_rows(lower, inner, transpose=True).mT, transpose=True)
    return (result + result.mT) / 2


def _differentiate(primals: tuple[Square], tangents: tuple[Square]) -> tuple[Square, Square]:
    lower = cholesky(*primals)
    return lower, _cholesky_jvp(lower, *tangents)


_cholesky = Operation("cholesky", 2)
_cholesky_jvp = Operation("cholesky_jvp", 2, _apply_jvp)
_cholesky_vjp = Operation("cholesky_vjp", 2, _apply_vjp)
_cholesky.define_jvp(_differentiate)
_cholesky_jvp.define_transpose(lambda cotangent, lower, _: _cholesky_vjp(lower, cotangent))
_cholesky_vjp.define_transpose(lambda cotangent, lower, _: _cholesky_jvp(lower, cotangent))
