"""Square roots of other libraries' covariances, computed on the host in float64."""

import jax
import numpy as np

from gaussjax.covariance import Covariance, Dense, Semidefinite
from gaussjax.interop.shared import check_float_range


@jax.jit
def compute_rank(cov: Covariance) -> jax.Array:
    """Compiled as a whole: run eagerly, the loop in `rank` would compile at every call."""
    return cov.rank()


def triangularize_root(root: np.ndarray) -> np.ndarray:
    """The Cholesky factor of root rootᵀ, for a root of full row rank."""
    lower = np.linalg.qr(root.T, mode="r").T
    return lower * np.sign(np.diagonal(lower))


def truncate_matrix(matrix: np.ndarray, error: np.ndarray) -> np.ndarray:
    """A root of `matrix` without the directions whose variance is below that of diag(error²)."""
    weight = _compute_weights(np.sqrt(np.maximum(np.diagonal(matrix), 0)), error)
    values, vectors = np.linalg.eigh(weight[:, None] * matrix * weight)
    return (error * (weight > 0))[:, None] * vectors[:, values > 1] * np.sqrt(values[values > 1])


def truncate_root(root: np.ndarray, error: np.ndarray) -> np.ndarray:
    """As `truncate_matrix` for root rootᵀ, which is not formed."""
    weight = _compute_weights(np.linalg.norm(root, axis=-1), error)
    _, values, right = np.linalg.svd(weight[:, None] * root, full_matrices=False)
    return (weight > 0)[:, None] * root @ right[values > 1].T


def build_dense(lower: np.ndarray) -> Dense:
    check_float_range(np.diagonal(lower, axis1=-2, axis2=-1))
    return Dense.from_cholesky(lower)


def build_semidefinite(root: np.ndarray) -> Semidefinite:
    """The covariance of a root with independent columns. It is an error if rounding changes the rank."""
    dim, rank = root.shape
    check_float_range(np.abs(root).max(-1, initial=0))
    cov = Semidefinite.from_root(root if rank else np.zeros((dim, 1), root.dtype))
    if (rounded_rank := int(compute_rank(cov))) != rank:
        raise ValueError(
            f"The covariance has rank {rank}, but rank {rounded_rank} in {cov.dtype}. "
            'Drop the nearly collinear columns, or call jax.config.update("jax_enable_x64", True).'
        )
    return cov


def _compute_weights(stddev: np.ndarray, error: np.ndarray) -> np.ndarray:
    """1 / error, and 0 for a coordinate that is constant to within its error."""
    return np.divide(1, error, out=np.zeros_like(error), where=(stddev > error) & (error > 0))
