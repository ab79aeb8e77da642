"""How a covariance enters and leaves a recursion on square roots, such as a Kalman filter."""

import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core.shapes import Matrix, Square, Vector
from gaussjax.covariance.base import Covariance
from gaussjax.covariance.dense import Dense
from gaussjax.covariance.root import compute_stddev, factorize
from gaussjax.covariance.scatter import needs_full_rank
from gaussjax.covariance.semidefinite import Semidefinite, is_semidefinite
from gaussjax.covariance.span import Span

_MIN_REGULAR_PIVOT = 1e-3  # of the signal's scale; a smaller one would cost a whitened output its digits


def may_be_singular(cov: Covariance) -> bool:
    return not needs_full_rank(type(cov))


def wrap_root(root: Matrix) -> Covariance:
    """root rootᵀ, with no validation and no factorisation."""
    return Semidefinite.from_leaves(root)


def build_result(lower: Square, *sources: Covariance) -> Covariance:
    """The covariance of a `linalg.compress_root`: `Semidefinite` if any of `sources` is, and otherwise `Dense`."""
    if any(map(is_semidefinite, sources)):
        return wrap_root(lower)
    maybe_singular = any(map(may_be_singular, sources))
    return Dense.from_leaves(linalg.restore_triangle(linalg.zero_negligible_pivots(lower, maybe_singular)))


def is_sum_regular(matrix: Matrix, cov: Covariance, noise: Covariance) -> Array:
    """Whether A Σ Aᵀ + noise is safely non-singular. NaN counts as regular."""
    matrix, cov, noise = lax.stop_gradient((matrix, cov, noise))
    rows = linalg.concatenate([linalg.matmul(matrix, factorize(cov).to_matrix()), factorize(noise).to_matrix()], -1)
    scale = linalg.matvec(jnp.abs(matrix), compute_stddev(cov)) + compute_stddev(noise)
    is_singular = jnp.any(linalg.diagonal(linalg.lq(rows, graded=True)[0]) <= _MIN_REGULAR_PIVOT * scale, -1)
    return (noise.rank() == noise.dim) | ~is_singular


def zero_cancelled_rows(root: Matrix, scale: Vector) -> Matrix:
    """Make exact each row that cancelled from `scale` down to rounding error, and keep its derivative."""
    constant = lax.stop_gradient(root)
    return root - (constant - Semidefinite.from_cancelled_root(constant, lax.stop_gradient(scale)).root)


def enforce_constraints(root: Square, constraints: Matrix) -> Square:
    """Remove the rounding error that keeps `constraints @ root` from 0, before it accumulates into a variance."""
    constant, constraints = lax.stop_gradient((root, constraints))
    stddev = linalg.norm(constant)[..., None]
    span = Span.find(constraints * stddev.mT)
    errors = linalg.map_columns(span.whiten, linalg.matmul(constraints, constant))
    return root - stddev * linalg.matmul(span.basis.mT, errors)
