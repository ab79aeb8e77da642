"""The covariances of linear maps and sums, and the rules for the structure of each result."""

import jax.numpy as jnp

from gaussjax import linalg
from gaussjax.core.shapes import Matrix, Scalar, pad_to
from gaussjax.covariance.base import Covariance
from gaussjax.covariance.dense import Dense
from gaussjax.covariance.diagonal import Diagonal, is_diagonal
from gaussjax.covariance.low_rank import LowRank
from gaussjax.covariance.protocol import optional_method
from gaussjax.covariance.root import compute_cholesky, compute_stddev, factorize, transform_root
from gaussjax.covariance.semidefinite import Semidefinite, is_semidefinite


@optional_method
def to_dense(cov: Covariance) -> Dense:
    return Dense.from_leaves(linalg.zero_negligible_pivots(compute_cholesky(cov), cov.rank() < cov.dim))


def to_general(cov: Covariance) -> Dense | Semidefinite:
    """The same Σ in a structure that is closed under every operation."""
    return Semidefinite.from_leaves(factorize(cov).to_matrix()) if is_semidefinite(cov) else to_dense(cov)


@optional_method
def rescale(cov: Covariance, factor: Scalar) -> Covariance:
    """factor² Σ."""
    return to_general(cov).rescale(factor)


def triangularize(root: Matrix, like: Covariance) -> Dense | Semidefinite:
    """root rootᵀ, as `Semidefinite` if `like` is semidefinite and as `Dense` otherwise."""
    return Semidefinite.from_leaves(root).compress() if is_semidefinite(like) else Dense.from_wide_root(root)


def transform(cov: Covariance, matrix: Matrix) -> Covariance:
    """A Σ Aᵀ."""
    root = transform_root(cov, matrix)
    if is_semidefinite(cov):
        return Semidefinite.from_cancelled_root(root, linalg.matvec(jnp.abs(matrix), compute_stddev(cov)))
    return Semidefinite.from_leaves(root) if matrix.shape[-2] > cov.dim else Dense.from_wide_root(root)


def add(first: Covariance, second: Covariance) -> Covariance:
    """Σ_first + Σ_second."""
    if is_diagonal(first) and is_diagonal(second):
        return Diagonal.from_leaves(linalg.hypot(first.scales, second.scales))
    return _add_root(factorize(first).to_matrix(), first, second)


def transform_and_add(cov: Covariance, matrix: Matrix, noise: Covariance) -> Covariance:
    """A Σ Aᵀ + noise."""
    signal = transform_root(cov, matrix)
    if is_diagonal(noise) and noise.dim > cov.dim:
        batch_ndim = max(signal.ndim - 2, len(noise.batch_shape))
        return LowRank.from_leaves(pad_to(signal, batch_ndim + 2), pad_to(noise.scales, batch_ndim + 1))
    return _add_root(signal, cov, noise)


def _add_root(root: Matrix, source: Covariance, noise: Covariance) -> Covariance:
    """root rootᵀ + noise, where `root` was computed from `source`."""
    noise_root = factorize(noise)
    joined = linalg.concatenate([root, noise_root.to_matrix()], -1)
    if is_semidefinite(source) and is_semidefinite(noise):
        return Semidefinite.from_leaves(joined).compress()
    maybe_singular = True if is_semidefinite(noise) else noise.rank() < noise.dim
    return Dense.from_wide_root(joined, maybe_singular, noise_root.is_triangular)


def make_joint_rows(root: Matrix, matrix: Matrix, noise_root: Matrix) -> tuple[Matrix, Matrix]:
    """The rows of a root of the joint covariance of y = A x + noise and x: those of y, and those of x."""
    zeros = jnp.zeros((root.shape[-2], noise_root.shape[-1]), root.dtype)
    return linalg.concatenate([linalg.matmul(matrix, root), noise_root], -1), linalg.concatenate([root, zeros], -1)


def join(cov: Covariance, matrix: Matrix, noise: Covariance) -> Covariance:
    """The joint covariance of x and y = A x + noise, with x first."""
    maybe_singular = is_semidefinite(cov) or is_semidefinite(noise)
    root, noise_root = (factorize(c).to_matrix() if maybe_singular else compute_cholesky(c) for c in (cov, noise))
    y_rows, x_rows = make_joint_rows(root, matrix, noise_root)
    return (Semidefinite if maybe_singular else Dense).from_leaves(linalg.concatenate([x_rows, y_rows], -2))
