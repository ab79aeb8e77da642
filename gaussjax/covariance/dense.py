"""A full covariance, held as its Cholesky factor."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core.annotations import MatrixLike, SquareLike
from gaussjax.core.checks import require
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import multiply_leaves
from gaussjax.core.selection import Selection
from gaussjax.core.shapes import Mask, Matrix, Rows, Scalar, Square, Vector, Weights, check_dense_size, check_square
from gaussjax.covariance.base import Covariance, Tangent
from gaussjax.covariance.density import combine_log_density
from gaussjax.covariance.root import Root
from gaussjax.covariance.semidefinite import Semidefinite
from gaussjax.covariance.span import Span
from gaussjax.covariance.tangents import count_triangle_parameters, pack_triangle, unpack_triangle
from gaussjax.covariance.validation import SAMPLE_RANK_THRESHOLD, validate_cholesky


class Dense(Covariance):
    """A full, positive definite covariance, stored as its Cholesky factor.

    Args:
        matrix: Σ, `(..., d, d)`. Asymmetry from rounding is removed by averaging with the transpose.

    Raises:
        ValueError: If `matrix` is not square, finite, symmetric and positive definite.

    Examples:
        >>> print(np.asarray(gj.Dense([[4.0, 2.0], [2.0, 10.0]]).lower).round(3))
        [[2. 0.]
         [1. 3.]]
    """

    _children = ("lower",)
    _event_ndim = 2
    lower: Square  # its upper triangle is never read, and its diagonal may have either sign

    @align_labels
    def __init__(self, matrix: SquareLike) -> None:
        self._store(_validate_and_factor(matrix, "matrix"))

    @classmethod
    @operation
    def from_cholesky(cls, lower: MatrixLike) -> Self:
        """Build Σ = lower lowerᵀ, without forming the product.

        Args:
            lower: `(..., d, d)`, lower-triangular. Its diagonal may have either sign.

        Returns:
            A `Dense` of dimension d.

        Raises:
            ValueError: If `lower` is not square, finite and lower-triangular, or has a zero on its diagonal.
        """
        check_square(lower, "lower")
        other_root = "For any other square root, use gj.Semidefinite.from_root."
        above = 1 - jnp.tri(lower.shape[-1], dtype=lower.dtype).ravel()
        # One sum for two checks: it is NaN if any entry is not finite.
        upper_sum = linalg.sum_last_axis(
            lower.reshape(*lower.shape[:-2], above.size), above, map_fn=_compute_weighted_magnitude
        )
        require(jnp.isfinite(lower).all((-2, -1)), "lower", "is not finite (NaN or infinite)")
        remedy = f"Transpose an upper factor, or take jnp.tril. {other_root}"
        is_valid = require(upper_sum == 0, "lower", "is not lower-triangular", remedy)
        is_valid &= require(linalg.is_invertible(lower), "lower", "has a zero on its diagonal", other_root)
        return cls.from_leaves(set_nan_unless(is_valid, lower))

    @classmethod
    def from_scatter(cls, scatter: Square) -> Self:
        """Build the maximum-likelihood estimate, for the estimators.

        Args:
            scatter: The sample covariance, `(..., d, d)`.

        Returns:
            A `Dense` of dimension d.

        Raises:
            ValueError: If `scatter` is singular to working precision.
        """
        lower = linalg.cholesky(scatter)
        # Row i of the inverse factor of the correlations has squared norm (1 + |weights|²) / (conditional variance).
        stddev = jnp.sqrt(linalg.diagonal(lax.stop_gradient(scatter)))
        inverse = linalg.solve_rows(lax.stop_gradient(lower), linalg.diagonal_matrix(stddev)).mT
        is_valid = require(
            jnp.all(linalg.squared_norm(inverse) < 1 / (SAMPLE_RANK_THRESHOLD * jnp.finfo(scatter.dtype).eps), -1),
            "data",
            f"has a singular covariance in {scatter.dtype}: it has collinear columns or too few rows",
            "Drop a linearly dependent column, or use gj.mle(data, gj.Semidefinite), gj.ledoit_wolf or gj.ppca.",
        )
        return cls.from_leaves(set_nan_unless(is_valid, lower))

    @classmethod
    def from_floored_scatter(cls, scatter: Square, floor: Vector) -> tuple[Self, Array]:
        """Build the estimate of `from_scatter` under a variance floor, for the estimators.

        Args:
            scatter: The sample covariance, `(..., d, d)`.
            floor: The variance floor, `(..., d)`.

        Returns:
            A `Dense`, and a boolean array that is True for each batch element where the floor is active.
        """
        lower, at_floor = linalg.floored_cholesky(scatter, floor)
        return cls.from_leaves(lower), at_floor

    @classmethod
    def from_wide_root(cls, root: Matrix, maybe_singular: Array | bool = True, ends_triangular: bool = False) -> Self:
        """Build Σ = root rootᵀ from a computed root, by an LQ decomposition and with no validation.

        Args:
            root: `(..., d, m)`, with m ≥ d.
            maybe_singular: `(...)`. Where it is True, a pivot that is only rounding error becomes 0.
            ends_triangular: Whether the last d columns of `root` are lower-triangular.

        Returns:
            A `Dense` of dimension d.
        """
        check_dense_size(root.shape[-2])
        lower = linalg.lq(root, ends_triangular=ends_triangular)[0]
        return cls.from_leaves(linalg.zero_negligible_pivots(lower, maybe_singular))

    @property
    def dim(self) -> int:
        return self.lower.shape[-1]

    @property
    def num_parameters(self) -> int:
        return count_triangle_parameters(self.lower)

    def rescale(self, factor: Scalar) -> Self:
        return multiply_leaves(self, factor)

    def factorize(self) -> Root:
        return Root(None, jnp.tril(self.lower), is_triangular=True)

    def diagonal(self) -> Vector:
        return linalg.squared_row_norms(self.lower)

    def compute_cholesky(self) -> Square:
        return jnp.tril(jnp.where(linalg.diagonal(self.lower)[..., None, :] < 0, -self.lower, self.lower))

    def whiten(self, residual: Vector) -> Vector:
        return linalg.solve(_validate_invertible(self.lower), residual)

    def unwhiten(self, z: Vector) -> Vector:
        return linalg.matvec(jnp.tril(self.lower), z)

    def solve(self, residual: Vector) -> Vector:
        return linalg.cholesky_solve(_validate_invertible(self.lower), residual)

    def squared_mahalanobis(self, x: Vector, mean: Vector) -> Scalar:
        return linalg.squared_mahalanobis(_validate_invertible(self.lower), x, mean)

    def compute_log_density(self, x: Vector, mean: Vector, masked_count: Scalar | int = 0) -> Scalar:
        distance_plus_log_det = linalg.mahalanobis_plus_log_det(_validate_invertible(self.lower), x, mean)
        return combine_log_density(distance_plus_log_det, 0, self.dim - masked_count)

    def sum_squared_mahalanobis(self, x: Rows, mean: Vector, weights: Weights | None) -> Scalar:
        return linalg.sum_squared_mahalanobis(_validate_invertible(self.lower), x, mean, weights)

    def log_det(self) -> Scalar:
        return 2 * linalg.log_abs_det(_validate_invertible(self.lower))

    def sum_column_distances(self, root: Matrix) -> Scalar:
        return linalg.solved_squared_norm(_validate_invertible(self.lower), root)

    def marginalize(self, indices: Selection) -> Self:
        if indices.order is None:
            return self.from_leaves(self.lower[..., : indices.count, : indices.count])
        return self._permute(indices.order[: indices.count])

    def condition(self, indices: Selection, residual: Vector) -> tuple[Vector, Self]:
        # With the given coordinates first, the Schur complement's factor is the last block.
        permuted = self if indices.order is None else self._permute(indices.order)
        lower, k = permuted.lower, indices.count
        shift = linalg.solve_and_multiply(lower[..., k:, :k], _validate_invertible(lower[..., :k, :k]), residual)
        return shift, self.from_leaves(lower[..., k:, k:])

    def marginalize_masked(self, mask: Mask) -> Self:
        lower = linalg.lq(jnp.tril(self.lower), mask, ends_triangular=True)[0]
        return self.from_leaves(linalg.zero_negligible_pivots(lower, ~linalg.is_invertible(self.lower)))

    def condition_masked(self, residual: Vector, mask: Mask) -> tuple[Vector, Semidefinite, Self]:
        root = jnp.tril(self.lower)
        lower, basis, projection = linalg.masked_lq_solve(self.lower, mask, residual)
        # The semi-normal equations are stable for this problem (Paige, 1973), and keep Q out of the mean.
        shift = self.unwhiten(linalg.matvec(root.mT, projection))
        remainder = jnp.where(mask[..., None], 0, Span(mask, lower, basis).compute_remainder(root))
        return shift, Semidefinite.from_leaves(remainder), self.from_leaves(_validate_invertible(lower))

    def retract(self, tangent: Tangent) -> Self:
        return self.from_leaves(linalg.matmul(jnp.tril(self.lower), unpack_triangle(tangent[0], self.dim)))

    def inverse_retract(self, other: Self) -> Tangent:
        return (pack_triangle(linalg.map_columns(self.whiten, jnp.tril(other.lower))),)

    def _permute(self, order: Array) -> Self:
        return self.from_leaves(linalg.zero_negligible_pivots(linalg.permuted_lq(self.lower, order)))


def as_covariance(cov: Covariance | Square, name: str) -> Covariance:
    """Convert an array to `Dense`, and return a structure unchanged."""
    return cov if isinstance(cov, Covariance) else Dense.from_leaves(_validate_and_factor(cov, name))


@operation
def _validate_and_factor(matrix: SquareLike, name: str) -> Square:
    return validate_cholesky(matrix, name, f"If it is singular by design, pass gj.Semidefinite({name}).")


def _compute_weighted_magnitude(entry: Array, weight: Array) -> Array:
    return jnp.abs(entry) * weight


def _validate_invertible(lower: Square) -> Square:
    """Report a zero pivot, which would otherwise give an unexplained NaN."""
    remedy = "For the density on its support, use gj.Semidefinite.from_root(g.scale_tril) as the covariance."
    require(linalg.is_invertible(lower), "cov", "is singular, so it has no density or inverse", remedy)
    return lower
