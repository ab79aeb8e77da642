"""The Kronecker product of two covariances, with optional isotropic noise."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core.annotations import Data, PositiveLike
from gaussjax.core.checks import require, require_finite, validate_non_negative
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import fill_where
from gaussjax.core.operation import operation
from gaussjax.core.pytree import append_batch_axis, pad_batch
from gaussjax.core.shapes import Matrix, Scalar, Vector, broadcast_batch_shapes, pad_to
from gaussjax.covariance import density, root
from gaussjax.covariance.algebra import rescale
from gaussjax.covariance.base import Covariance, Tangent
from gaussjax.covariance.dense import as_covariance
from gaussjax.covariance.scatter import needs_full_rank
from gaussjax.covariance.semidefinite import is_semidefinite
from gaussjax.covariance.tangents import compute_log_ratio

LeftLike = Annotated[Any, Data("a a", require_finite, must_not_underflow="diagonal")]
RightLike = Annotated[Any, Data("b b", require_finite, must_not_underflow="diagonal")]


class Kronecker(Covariance):
    """Σ = left ⊗ right + noise_variance · I, ordered as `np.kron`.

    A vector is an m × n matrix flattened by rows, whose rows covary by `left` and whose columns by `right`.
    Densities, samples, entropy, KL divergences between factors of equal sizes, and `fit` make no d × d array.

    Args:
        left: An `(..., m, m)` array, or a covariance structure.
        right: An `(..., n, n)` array, or a covariance structure.
        noise_variance: `(...)`, zero or more, or None for no noise.

    Raises:
        ValueError: If `left` or `right` is not square or not positive definite, or `noise_variance` is negative.

    Examples:
        >>> cov = gj.Kronecker([[2.0, 1.0], [1.0, 2.0]], gj.Diagonal([1.0, 2.0, 3.0]), noise_variance=0.5)
        >>> print(np.asarray(gj.Gaussian(jnp.zeros(6), cov).variance).round(3))
        [2.5 4.5 6.5 2.5 4.5 6.5]
    """

    _children = ("left", "right", "noise_scale")
    _children_share_labels = False
    left: Covariance
    right: Covariance
    noise_scale: Scalar | None

    @align_labels
    def __init__(
        self, left: Covariance | LeftLike, right: Covariance | RightLike, noise_variance: PositiveLike | None = None
    ) -> None:
        built = _build_validated(left, right, noise_variance)
        self._store(built.left, built.right, built.noise_scale)

    @classmethod
    def from_broadcast_leaves(cls, left: Covariance, right: Covariance, noise_scale: Scalar | None) -> Self:
        """Build an instance with no validation, giving all fields the same number of batch axes."""
        noise_shape = () if noise_scale is None else noise_scale.shape
        ndim = len(broadcast_batch_shapes(left=left.batch_shape, right=right.batch_shape, noise_variance=noise_shape))
        noise_scale = None if noise_scale is None else pad_to(noise_scale, ndim)
        return cls.from_leaves(pad_batch(left, ndim), pad_batch(right, ndim), noise_scale)

    @property
    def _batch_ndim(self) -> int:
        return self.left._batch_ndim

    @property
    def dim(self) -> int:
        return self.left.dim * self.right.dim

    @property
    def noise_variance(self) -> Scalar | None:
        """`(...)`, or None."""
        return None if self.noise_scale is None else self.noise_scale**2

    @property
    def num_parameters(self) -> int:
        scale_count = math.prod(map(min, self.left.batch_shape, self.right.batch_shape))  # a scale moves between them
        noise_count = 0 if self.noise_scale is None else self.noise_scale.size
        return self.left.num_parameters + self.right.num_parameters - scale_count + noise_count

    def is_semidefinite(self) -> bool:
        return self.noise_scale is None and (is_semidefinite(self.left) or is_semidefinite(self.right))

    def rescale(self, factor: Scalar) -> Self:
        noise_scale = None if self.noise_scale is None else self.noise_scale * factor
        return self.from_broadcast_leaves(rescale(self.left, factor), self.right, noise_scale)

    def diagonal(self) -> Vector:
        variances = _flatten(self.left.diagonal()[..., None] * self.right.diagonal()[..., None, :])
        return variances if self.noise_scale is None else variances + self.noise_scale[..., None] ** 2

    def transform_root(self, matrix: Matrix) -> Matrix:
        factors = append_batch_axis(self)
        rows = root.transform_root(factors.right, self._unflatten(matrix))
        signal = _flatten(root.transform_root(factors.left, rows.mT).mT)
        if self.noise_scale is None:
            return signal
        return linalg.concatenate([signal, matrix * self.noise_scale[..., None, None]], -1)

    def count_normals(self) -> int:
        return self.dim if self.noise_scale is None else 2 * self.dim

    def transform_normals(self, z: Array) -> Vector:
        signal = self._apply_factors(lambda cov, v: cov.unwhiten(v), z[..., : self.dim])
        return signal if self.noise_scale is None else signal + self.noise_scale[..., None] * z[..., self.dim :]

    def whiten(self, residual: Vector) -> Vector:
        if self.noise_scale is None:
            return self._apply_factors(lambda cov, v: cov.whiten(v), residual)
        return _flatten(self._get_sum().apply_inverse_sqrt(self._unflatten(residual)))

    def unwhiten(self, z: Vector) -> Vector:
        if self.noise_scale is None:
            return self.transform_normals(z)
        return _flatten(self._get_sum().apply_sqrt(self._unflatten(z)))

    def solve(self, residual: Vector) -> Vector:
        if self.noise_scale is None:
            return self._apply_factors(lambda cov, v: cov.solve(v), residual)
        return _flatten(self._get_sum().solve(self._unflatten(residual)))

    def log_det(self) -> Scalar:
        if self.noise_scale is None:
            return self.right.rank() * self.left.log_det() + self.left.rank() * self.right.log_det()
        return self._get_sum().compute_log_det()

    def rank(self) -> Scalar:
        return self.left.rank() * self.right.rank() if self.noise_scale is None else super().rank()

    def squared_mahalanobis(self, x: Vector, mean: Vector) -> Scalar:
        if self.noise_scale is not None:
            return self._get_sum().compute_distance(self._unflatten(linalg.compute_residual(x, mean)))
        distance = linalg.squared_norm(self._unflatten(self.whiten(linalg.compute_residual(x, mean)))).sum(-1)
        cov, points, center = lax.stop_gradient((self, self._unflatten(x), self._unflatten(mean)))
        is_off = _is_off_support(cov.right, cov.left, points, center)
        is_off |= _is_off_support(cov.left, cov.right, points.mT, center.mT)
        return distance + fill_where(is_off, jnp.inf, self.dtype)

    def compute_log_density(self, x: Vector, mean: Vector, masked_count: Scalar | int = 0) -> Scalar:
        if self.noise_scale is None:
            total = self.squared_mahalanobis(x, mean) + self.log_det()
        else:
            total = self._get_sum().compute_distance_plus_log_det(self._unflatten(linalg.compute_residual(x, mean)))
        return density.combine_log_density(total, 0, self.rank() - masked_count)

    def compute_trace_ratio(self, other: Covariance) -> Scalar:
        if not (isinstance(other, Kronecker) and other.left.dim == self.left.dim):
            return density.compute_trace_ratio_by_root(self, other)
        if self.noise_scale is None:
            left, right = map(density.compute_trace_ratio, (self.left, self.right), (other.left, other.right))
            trace = left * right
        else:
            trace = self._get_sum().compute_trace_ratio(other.left.matrix, other.right.matrix)
        if other.noise_scale is None:
            return trace
        return trace + density.multiply_variance(other.noise_scale, self._compute_precision_trace())

    # A factor is estimated from as many vectors as the other one has coordinates, so its steps are scaled to match.

    def retract(self, tangent: Tangent) -> Self:
        left = self.left.retract(_scale_tangent(tangent[0], self.right.dim**-0.5))
        right = self.right.retract(_scale_tangent(tangent[1], self.left.dim**-0.5))
        noise_scale = None if self.noise_scale is None else self.noise_scale * jnp.exp(tangent[2] * self.dim**-0.5)
        return self.from_leaves(left, right, noise_scale)

    def inverse_retract(self, other: Self) -> Tangent:
        left = _scale_tangent(self.left.inverse_retract(other.left), self.right.dim**0.5)
        right = _scale_tangent(self.right.inverse_retract(other.right), self.left.dim**0.5)
        if self.noise_scale is None or other.noise_scale is None:
            return left, right
        return left, right, compute_log_ratio(other.noise_scale, self.noise_scale) * self.dim**0.5

    def _summarize(self) -> str:
        return f"dim={self.left.dim} x {self.right.dim}" + ("" if self.noise_scale is None else ", with noise")

    def _unflatten(self, x: Vector) -> Matrix:
        return x.reshape(*x.shape[:-1], self.left.dim, self.right.dim)

    def _apply_factors(self, apply: Callable[[Covariance, Vector], Vector], x: Vector) -> Vector:
        """Apply a linear map of `right` to each row of `x` as a matrix, and that of `left` to each column."""
        factors = append_batch_axis(self)
        return _flatten(apply(factors.left, apply(factors.right, self._unflatten(x)).mT).mT)

    def _compute_precision_trace(self) -> Scalar:
        if self.noise_scale is None:
            left, right = (density.compute_precision_diagonal(cov).sum(-1) for cov in (self.left, self.right))
            return left * right
        return self._get_sum().compute_trace_ratio(*(jnp.eye(c.dim, dtype=c.dtype) for c in (self.left, self.right)))

    def _get_sum(self) -> linalg.KroneckerSum:
        assert self.noise_scale is not None
        variance = self.noise_scale**2
        is_valid = require(
            (variance != 0) | ((self.left.rank() == self.left.dim) & (self.right.rank() == self.right.dim)),
            "noise_variance",
            "is 0 and a factor is singular",
            "For the density on the support, pass noise_variance=None.",
        )
        roots = root.compute_square_root(self.left), root.compute_square_root(self.right)
        return linalg.KroneckerSum(*roots, variance + fill_where(~is_valid, jnp.nan, self.dtype))


def _flatten(x: Matrix) -> Vector:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _scale_tangent(tangent: Tangent, factor: float) -> Tangent:
    return jax.tree.map(lambda leaf: factor * leaf, tangent)


def _is_off_support(cov: Covariance, other: Covariance, rows: Matrix, mean: Matrix) -> Array:
    """Whether a row, in units of the standard deviation that `other` gives it, is outside the support of `cov`."""
    if needs_full_rank(type(cov)):
        return jnp.asarray(False)
    unit = linalg.safe_reciprocal(root.compute_stddev(other))[..., None]
    return jnp.isinf(append_batch_axis(cov).squared_mahalanobis(rows * unit, mean * unit)).any(-1)


@operation
def _build_validated(
    left: Covariance | LeftLike, right: Covariance | RightLike, noise_variance: PositiveLike | None
) -> Kronecker:
    variance = None if noise_variance is None else validate_non_negative(noise_variance, "noise_variance")
    noise_scale = None if variance is None else linalg.safe_sqrt(variance)
    return Kronecker.from_broadcast_leaves(as_covariance(left, "left"), as_covariance(right, "right"), noise_scale)
