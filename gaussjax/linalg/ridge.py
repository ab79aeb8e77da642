"""Least squares with a unit penalty: the core of low-rank covariances and of Bayesian regression."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax.core import varying
from gaussjax.core.modes import standard_promotion
from gaussjax.core.shapes import Matrix, Scalar, Square, Vector
from gaussjax.linalg.arrays import concatenate, xla_matmul
from gaussjax.linalg.dispatch import Operation, tuning
from gaussjax.linalg.log_det import log_abs_det
from gaussjax.linalg.lq import lq
from gaussjax.linalg.products import matmul, matvec
from gaussjax.linalg.sums import squared_norm
from gaussjax.linalg.triangular import invert, solve, solve_rows


class Ridge(NamedTuple):
    """The problem min |y − W u|² + |u|², factored as [Wᵀ I] = C Q, so that C Cᵀ = I + WᵀW."""

    stacked: Matrix  # W above I
    lower: Square  # C
    basis: Matrix  # the columns of Q that belong to W

    @classmethod
    def from_design(cls, design: Matrix) -> "Ridge":
        row_count, column_count = design.shape[-2:]
        # The data come first: they are the large entries when the penalty is weak.
        stacked = concatenate([design, jnp.eye(column_count, dtype=design.dtype)], -2)
        lower, basis = lq(stacked.mT, ends_triangular=True)
        return cls(stacked, lower, basis[..., :row_count])

    @property
    def design(self) -> Matrix:
        """W."""
        return self.stacked[..., : self.basis.shape[-1], :]

    def solve(self, y: Vector) -> Vector:
        """With one step of iterative refinement, which recovers the digits lost when Q is not quite orthogonal."""
        u = solve(self.lower, matvec(self.basis, y), transpose=True)
        correction = matvec(self.basis, self._compute_residual(y, u)) - solve(self.lower, u)
        return u + solve(self.lower, correction, transpose=True)

    def compute_minimum(self, y: Vector, u: Vector) -> Scalar:
        """yᵀ(I + WWᵀ)⁻¹y, given the solution u."""
        return squared_norm(self._compute_residual(y, u)) + squared_norm(u)

    def log_det(self) -> Scalar:
        """log |I + WWᵀ|."""
        return 2 * log_abs_det(self.lower)

    def shrink_root(self, root: Matrix) -> Matrix:
        """root C⁻ᵀ, a square root of root (I + WᵀW)⁻¹ rootᵀ."""
        return solve_rows(self.lower, root)

    def _compute_residual(self, y: Vector, u: Vector) -> Vector:
        return y - matvec(self.stacked, u)[..., : y.shape[-1]]  # slicing the matrix would copy it


def solve_weighted_ridge(design: Matrix, weight: Vector, y: Vector) -> tuple[Square, Vector]:
    """`Ridge`'s C, and its solution for weight · y with no refinement."""
    # Inside `shard_map`, a C that the devices share must not be factored with y.
    lower, solution = (_weighted_ridge if varying.covers_axes(design, weight, y) else _solve_by_gain)(design, weight, y)
    return lower.reshape(design.shape[:-2] + lower.shape[-2:]), solution


def solve_tall_ridge(ridge: Ridge, y: Vector) -> tuple[Ridge, Vector]:
    """`ridge` and its solution for y. Under `jit`, a basis that the caller leaves unused is not formed."""
    if y.shape[-1] < tuning.MIN_AUGMENTED_ROWS or not varying.covers_axes(ridge.design, y):
        return ridge, ridge.solve(y)
    lower, solution = _tall_ridge(ridge.design, y)
    return ridge._replace(lower=lower.reshape(ridge.lower.shape)), solution


def evaluate_at_minimum(function: Callable[..., Scalar], minimizer: Array, *args: Any) -> Scalar:
    """`function(minimizer, *args)`. By the envelope theorem, a first derivative need not follow the minimiser."""
    function = standard_promotion()(function)
    value = jax.custom_jvp(function)
    value.defjvp(lambda p, t: jax.jvp(functools.partial(function, p[0]), p[1:], t[1:]))
    return value(minimizer, *args)


def _solve_by_gain(design: Matrix, weight: Vector, y: Vector) -> tuple[Square, Vector]:
    ridge = Ridge.from_design(design)
    return ridge.lower, matvec(matmul(invert(ridge.lower).mT, ridge.basis) * weight[..., None, :], y)


def _solve_by_basis(design: Matrix, y: Vector) -> tuple[Square, Vector]:
    ridge = Ridge.from_design(design)
    return ridge.lower, ridge.solve(y)


def _apply_tall_jvp(primals: tuple[Matrix, Vector], tangents: Any) -> tuple[Any, Any]:
    design, y = primals
    d_design, dy = (jnp.zeros_like(p) if t is None else t for p, t in zip(primals, tangents, strict=True))
    lower, solution = _tall_ridge(design, y)
    y, dy, u = y[..., None, :], dy[..., None, :], solution[..., None, :]
    basis = solve_rows(lower, design)  # products with the design itself would square its condition number
    change = solve_rows(lower, xla_matmul(basis.mT, d_design))
    residual, d_residual = y - xla_matmul(u, design.mT), dy - xla_matmul(u, d_design.mT)
    whitened = solve_rows(lower, xla_matmul(residual, d_design)) + xla_matmul(d_residual, basis)
    d_lower = xla_matmul(lower, jnp.tril(change) + jnp.triu(change, 1).mT)
    return (lower, solution), (d_lower, solve_rows(lower, whitened, transpose=True)[..., 0, :])


_weighted_ridge = Operation("weighted_ridge", (2, 1, 1), _solve_by_gain, multiple_results=True)
_tall_ridge = Operation("tall_ridge", (2, 1), _solve_by_basis, multiple_results=True)
_tall_ridge.define_jvp(_apply_tall_jvp)
