"""Square roots of a covariance, and samples drawn through them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax import linalg
from gaussjax.core.shapes import Matrix, Shape, Square, Vector, check_dense_size
from gaussjax.covariance.protocol import optional_method


class Root(NamedTuple):
    """Σ = diag(scale²) + columns columnsᵀ, with None for a term that the structure lacks."""

    scale: Vector | None
    columns: Matrix | None
    is_triangular: bool = False  # whether `to_matrix` is square and lower-triangular

    def to_matrix(self) -> Matrix:
        """An R with R Rᵀ = Σ."""
        blocks = [] if self.columns is None else [self.columns]
        if self.scale is not None:
            check_dense_size(self.scale.shape[-1])
            blocks.append(linalg.diagonal_matrix(self.scale))
        return linalg.concatenate(blocks, -1)


def stores_root(cov: Any) -> bool:
    """Whether `factorize(cov)` is no larger than the leaves of `cov`."""
    return hasattr(cov, "factorize")


@optional_method
def factorize(cov: Any) -> Root:
    """Σ in its most compact square-root form."""
    check_dense_size(cov.dim)
    return Root(None, transform_root(cov, jnp.eye(cov.dim, dtype=cov.dtype)))


@optional_method
def transform_root(cov: Any, matrix: Matrix) -> Matrix:
    """A root of A Σ Aᵀ, with no d × d array."""
    if stores_root(cov):
        scale, columns, _ = cov.factorize()
        blocks = [] if columns is None else [linalg.matmul(matrix, columns)]
        return linalg.concatenate(blocks + ([] if scale is None else [matrix * scale[..., None, :]]), -1)
    # `unwhiten` multiplies by a root R, so its transpose maps each row of A to a row of A R.
    batch_shape = jnp.broadcast_shapes(cov.batch_shape, matrix.shape[:-2])
    rows = jnp.moveaxis(jnp.broadcast_to(matrix, batch_shape + matrix.shape[-2:]), -2, 0)
    return jnp.moveaxis(jax.vjp(cov.unwhiten, jnp.zeros_like(rows))[1](rows)[0], 0, -2)


@optional_method
def compute_cholesky(cov: Any) -> Square:
    """The lower-triangular L with L Lᵀ = Σ and a non-negative diagonal."""
    check_dense_size(cov.dim)
    return linalg.lq(factorize(cov).to_matrix())[0]


@optional_method
def compute_compact_root(cov: Any) -> Matrix:
    """A root with at most d columns."""
    root = factorize(cov).to_matrix()
    return root if root.shape[-1] <= cov.dim else compute_cholesky(cov)


def compute_square_root(cov: Any) -> Square:
    """A root with exactly d columns."""
    root = compute_compact_root(cov)
    return jnp.pad(root, [(0, 0)] * (root.ndim - 1) + [(0, cov.dim - root.shape[-1])])


@optional_method
def compute_stddev(cov: Any) -> Vector:
    return linalg.safe_sqrt(cov.diagonal())


@optional_method
def count_normals(cov: Any) -> int:
    """The number of standard normals in one sample."""
    return sum(term.shape[-1] for term in cov.factorize()[:2] if term is not None) if stores_root(cov) else cov.dim


@optional_method
def transform_normals(cov: Any, z: Array) -> Vector:
    """A sample of N(0, Σ) from `count_normals` standard normals."""
    if not stores_root(cov):
        return cov.unwhiten(z)
    scale, columns, _ = cov.factorize()
    correlated = 0 if columns is None else linalg.matvec(columns, z[..., : columns.shape[-1]])
    return jnp.asarray(correlated if scale is None else correlated + scale * z[..., -cov.dim :])


def sample_normals(cov: Any, key: Array, shape: Shape) -> Array:
    return linalg.draw(jax.random.normal, key, (*shape, count_normals(cov)), cov.dtype)


def sample_residuals(cov: Any, key: Array, shape: Shape) -> Vector:
    """Samples of N(0, Σ). `shape` includes the batch shape."""
    return transform_normals(cov, sample_normals(cov, key, shape))
