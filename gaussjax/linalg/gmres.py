"""Restarted GMRES (Saad and Schultz, 1986).

`jax.scipy.sparse.linalg.gmres` compiles its operator three times, reports no convergence, and on stopping early adds
its residual to the solution.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gaussjax.core import varying
from gaussjax.core.nan import fill_where
from gaussjax.core.shapes import Matrix, Square, Vector
from gaussjax.linalg.arrays import replace_zeros, xla_matvec
from gaussjax.linalg.triangular import solve

_KRYLOV_DIM = 100
_MAX_RESTARTS = 10


class _Arnoldi(NamedTuple):
    step: Array
    basis: Matrix  # orthonormal rows
    rotation: Square  # the product of the Givens rotations that make the Hessenberg matrix triangular
    lower: Square  # the transpose of that triangle


def solve_by_gmres(multiply: Callable[[Vector], Vector], target: Vector) -> Vector:
    """Solve multiply(x) = target, or give NaN. A singular system is solved if it is consistent."""
    eps, size = float(jnp.finfo(target.dtype).eps), min(target.size, _KRYLOV_DIM)
    scale = replace_zeros(jnp.abs(target).max())
    target_norm = jnp.linalg.norm(target / scale)
    tolerance = eps**0.5 / 2 * target_norm

    def extend_basis(state: _Arnoldi) -> _Arnoldi:
        j, basis, rotation, lower = state
        vector, column = multiply(basis[j]), jnp.zeros(size + 1, target.dtype)
        for _ in range(2):  # one pass of classical Gram-Schmidt loses orthogonality
            overlaps = xla_matvec(basis, vector)
            vector, column = vector - xla_matvec(basis.T, overlaps), column + overlaps
        length = jnp.linalg.norm(vector)
        column = xla_matvec(rotation, column)
        pivot = jnp.hypot(column[j], length)
        cosine, sine, first, second = column[j] / pivot, length / pivot, rotation[j], rotation[j + 1]
        rotation = rotation.at[j].set(cosine * first + sine * second).at[j + 1].set(cosine * second - sine * first)
        basis = basis.at[j + 1].set(vector / replace_zeros(length))
        return _Arnoldi(j + 1, basis, rotation, lower.at[j].set(column.at[j].set(pivot)[:size]))

    def run_cycle(state: tuple[Array, Vector, Vector]) -> tuple[Array, Vector, Vector]:
        count, solution, residual = state
        length, identity = jnp.linalg.norm(residual), jnp.eye(size + 1, dtype=target.dtype)
        basis = jnp.zeros_like(residual, shape=(size + 1, residual.size)).at[0].set(residual / length)
        j, basis, rotation, lower = varying.while_loop(
            lambda state: (state.step < size) & (length * jnp.abs(state.rotation[state.step, 0]) > tolerance),
            extend_basis,
            _Arnoldi(jnp.int32(0), basis, identity, identity[:size, :size]),
        )
        projected = jnp.where(jnp.arange(size, dtype=jnp.int32) < j, length * rotation[:size, 0], 0)
        solution += xla_matvec(basis[:size].T, solve(lower, projected, transpose=True))
        return count + 1, solution, length * rotation[j, 0] * xla_matvec(basis.T, rotation[j])

    _, solution, residual = varying.while_loop(
        lambda state: (state[0] < _MAX_RESTARTS) & (jnp.linalg.norm(state[2]) > 2 * tolerance),
        run_cycle,
        (jnp.int32(0), jnp.zeros_like(target), target / scale),
    )
    is_solved = jnp.linalg.norm(residual) <= eps**0.3 * target_norm
    return scale * solution + fill_where(~is_solved, jnp.nan, target.dtype)
