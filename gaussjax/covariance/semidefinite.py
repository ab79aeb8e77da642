"""A covariance of any rank, held as any square root."""

from typing import Self

import jax.numpy as jnp
from jax import lax

from gaussjax import linalg
from gaussjax.core.annotations import MatrixLike, SquareLike
from gaussjax.core.checks import require, validate_finite
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import propagate_nan, set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import multiply_leaves
from gaussjax.core.selection import Selection
from gaussjax.core.shapes import Mask, Matrix, Scalar, Square, Vector, check_ndim
from gaussjax.covariance.base import Covariance, Tangent
from gaussjax.covariance.protocol import optional_method
from gaussjax.covariance.root import Root
from gaussjax.covariance.span import Span, compress_wide_root, propagate_root_nan
from gaussjax.covariance.tangents import pack_triangle, unpack_triangle
from gaussjax.covariance.validation import SAMPLE_RANK_THRESHOLD, check_semidefinite

_MIN_ROW_ERROR = 64  # in eps of a column's standard deviation: a bound on a dependent column's residual


class Semidefinite(Covariance):
    """A covariance of any rank, stored as a square root. The log density is −inf outside the support.

    The rank is that of the correlation matrix, so it does not depend on the units: a coordinate is determined by
    the others if its conditional variance is less than 2·eps·(1 + |w|²) of its variance, where w holds its
    standardised regression weights on them.

    Args:
        matrix: Σ, `(..., d, d)`.

    Raises:
        ValueError: If `matrix` is not square, finite, symmetric and positive semidefinite.

    Examples:
        >>> print(int(gj.Semidefinite([[1.0, 2.0], [2.0, 4.0]]).rank()))
        1
    """

    _children = ("root",)
    _event_ndim = 2
    root: Matrix

    @align_labels
    def __init__(self, matrix: SquareLike) -> None:
        self._store(_validate_and_factor(matrix))

    @classmethod
    @operation
    def from_root(cls, root: MatrixLike) -> Self:
        """Build Σ = root rootᵀ, without forming the product.

        Args:
            root: `(..., d, m)`, for any m and of any rank.

        Returns:
            A `Semidefinite` of dimension d.

        Raises:
            ValueError: If `root` has fewer than two axes or is not finite.
        """
        check_ndim(root, "root", "d, m", "For a single direction, pass root[:, None].")
        return cls.from_leaves(validate_finite(root, "root"))

    @classmethod
    def from_scatter(cls, scatter: Square) -> Self:
        """Build the maximum-likelihood estimate by a pivoted Cholesky decomposition, for the estimators.

        Args:
            scatter: The sample covariance, `(..., d, d)`.

        Returns:
            A `Semidefinite` of dimension d.
        """
        return cls.from_leaves(
            linalg.pivoted_cholesky(scatter, SAMPLE_RANK_THRESHOLD * float(jnp.finfo(scatter.dtype).eps))
        )

    @classmethod
    def from_centered_rows(cls, centered: Matrix, mean: Vector, scatter: Square) -> Self:
        """Build the sample covariance from the rows, so that its support contains every row.

        Args:
            centered: A square root of `scatter`, `(..., d, n)`: the centered and scaled rows, transposed.
            mean: The sample mean, `(..., d)`. Only the rounding error of the rows, which grows with it, is discarded.
            scatter: The sample covariance, `(..., d, d)`, which provides the derivative.

        Returns:
            A `Semidefinite` of dimension d.
        """
        root = compress_wide_root(lax.stop_gradient(centered))
        scale = jnp.abs(lax.stop_gradient(mean)) + _MIN_ROW_ERROR * linalg.norm(root)
        span = Span.find(root, tolerance=jnp.finfo(root.dtype).eps * scale)
        order = lax.broadcasted_iota(jnp.int32, span.keep.shape, span.keep.ndim - 1)
        return cls.from_leaves(
            linalg.attach_root_derivative(scatter, propagate_nan(span.compute_factor(root), root), order, span.keep)
        )

    @classmethod
    def from_cancelled_root(cls, root: Matrix, scale: Vector) -> Self:
        """Build Σ = root rootᵀ, after zeroing each row of `root` that is only cancellation error.

        The rank test does not depend on the units, so it would count such a row as independent.

        Args:
            root: `(..., d, m)`.
            scale: `(..., d)`, the magnitude of each row before the cancellation.

        Returns:
            A `Semidefinite` of dimension d.
        """
        cancelled = linalg.norm(root) <= 2 * linalg.get_rounding_level(root) * scale
        return cls.from_leaves(jnp.where(cancelled[..., None], 0, root))

    @property
    def dim(self) -> int:
        return self.root.shape[-2]

    @property
    def num_parameters(self) -> int:
        columns = min(self.root.shape[-2:])
        return self.root[..., 0, 0].size * (self.dim * columns - columns * (columns - 1) // 2)

    def is_semidefinite(self) -> bool:
        return True

    def rescale(self, factor: Scalar) -> Self:
        return multiply_leaves(self, factor)

    def factorize(self) -> Root:
        return Root(None, self.root)

    def compress(self) -> Self:
        """Reduce the stored root to a square one.

        Returns:
            A `Semidefinite` with the same Σ and a `(..., d, d)` root.
        """
        return self.from_leaves(Span.find(self.root).compute_factor(self.root))

    def compute_compact_root(self) -> Matrix:
        return self.root if self.root.shape[-1] <= self.dim else self.compress().root

    def whiten(self, residual: Vector) -> Vector:
        return propagate_root_nan(Span.find(self.root).whiten(residual), self.root)

    def unwhiten(self, z: Vector) -> Vector:
        return linalg.matvec(self.compress().root, z)

    def solve(self, residual: Vector) -> Vector:
        span = Span.find(self.root)
        is_valid = require(span.keep.all(-1), "cov", "is singular, so it has no inverse")
        return linalg.solve(set_nan_unless(is_valid, span.lower), span.whiten(residual), transpose=True)

    def log_det(self) -> Scalar:
        return Span.find(self.root).compute_log_det(self.root)

    def rank(self) -> Scalar:
        return linalg.find_independent_rows(self.root).sum(-1, dtype=self.dtype)

    def squared_mahalanobis(self, x: Vector, mean: Vector) -> Scalar:
        stddev = linalg.norm(self.root)
        return Span.find(self.root).compute_distance(self.root, x, mean, stddev, stddev)

    def marginalize(self, indices: Selection) -> Self:
        return self.from_leaves(indices.take_selected(self.root, -2))

    def condition(self, indices: Selection, residual: Vector) -> tuple[Vector, Self]:
        span, others = Span.find(indices.take_selected(self.root, -2)), indices.take_remaining(self.root, -2)
        return span.predict(others, residual), self.from_cancelled_root(
            span.compute_remainder(others), linalg.norm(others)
        )

    def marginalize_masked(self, mask: Mask) -> Self:
        placeholders = linalg.diagonal_matrix((~mask).astype(self.dtype))
        return self.from_leaves(linalg.concatenate([jnp.where(mask[..., None], self.root, 0), placeholders], -1))

    def condition_masked(self, residual: Vector, mask: Mask) -> tuple[Vector, Self, Self]:
        span = Span.find(self.root, mask)
        remainder = self.from_cancelled_root(span.compute_remainder(self.root), linalg.norm(self.root)).root
        return (
            span.predict(self.root, residual),
            self.from_leaves(jnp.where(mask[..., None], 0, remainder)),
            self.marginalize_masked(mask),
        )

    def retract(self, tangent: Tangent) -> Self:
        # The step preserves the support.
        return self.from_leaves(linalg.matmul(self.compress().root, unpack_triangle(tangent[0], self.dim)))

    def inverse_retract(self, other: Self) -> Tangent:
        span = Span.find(self.root)
        return (pack_triangle(linalg.lq(linalg.map_columns(span.whiten, other.root), span.keep)[0]),)


@optional_method
def is_semidefinite(cov: Covariance) -> bool:
    """Whether a combination of coordinates may be exact, so that results need a rank-revealing factorisation."""
    return False


@operation
def _validate_and_factor(matrix: SquareLike) -> Square:
    return set_nan_unless(*check_semidefinite(matrix, "matrix"))
