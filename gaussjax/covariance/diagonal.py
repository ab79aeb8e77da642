"""Independent coordinates."""

import abc
from typing import Any, Self, TypeGuard

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core.annotations import LogScaleLike, VarianceLike
from gaussjax.core.checks import require, validate_non_negative
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import propagate_nan, set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import multiply_leaves
from gaussjax.core.selection import Selection
from gaussjax.core.shapes import Mask, Scalar, Square, Vector, check_ndim
from gaussjax.covariance.base import Covariance, Tangent
from gaussjax.covariance.density import LOG_2PI, combine_log_density, compute_trace_ratio_by_root, multiply_variance
from gaussjax.covariance.root import Root, compute_stddev, stores_root
from gaussjax.covariance.tangents import compute_log_ratio

_RANGE_REMEDY = 'For a wider range, change the units or call jax.config.update("jax_enable_x64", True).'


class Uncorrelated(Covariance):
    """The base class of `Diagonal` and `Isotropic`. A coordinate whose scale is 0 is exact."""

    scale: Vector

    @property
    @abc.abstractmethod
    def scales(self) -> Vector:
        """The scale of each coordinate, `(..., d)`. Its absolute value is the standard deviation."""

    @property
    def variance(self) -> Vector:
        """The variance: `(..., d)` for `Diagonal`, and `(...)` for `Isotropic`."""
        return self.scale**2

    @property
    def num_parameters(self) -> int:
        return self.scale.size

    @classmethod
    @abc.abstractmethod
    def from_scatter(cls, scatter: Vector) -> Self:
        """Build the maximum-likelihood estimate, for the estimators.

        Args:
            scatter: The diagonal of the sample covariance, `(..., d)`.

        Returns:
            A covariance of this class and of dimension d.
        """

    @classmethod
    def from_floored_scatter(cls, scatter: Vector, floor: Vector) -> tuple[Self, Array]:
        """Build the estimate of `from_scatter` under a variance floor, for the estimators.

        Args:
            scatter: The diagonal of the sample covariance, `(..., d)`.
            floor: The variance floor, `(..., d)`.

        Returns:
            A covariance of this class, and a boolean `(...)` array that is True where the floor is active.
        """
        unconstrained, minimum = cls.from_scatter(jnp.maximum(scatter, 0)), cls.from_scatter(floor)
        at_floor = jnp.any(unconstrained.scales <= minimum.scales, -1)
        return jax.tree.map(jnp.maximum, unconstrained, minimum), at_floor

    def rescale(self, factor: Scalar) -> Self:
        return multiply_leaves(self, factor)

    def factorize(self) -> Root:
        return Root(self.scales, None, is_triangular=True)

    def compute_stddev(self) -> Vector:
        return jnp.abs(self.scales)

    def compute_cholesky(self) -> Square:
        return jnp.abs(self.factorize().to_matrix())

    def whiten(self, residual: Vector) -> Vector:
        return residual * linalg.safe_reciprocal(self.scales)

    def unwhiten(self, z: Vector) -> Vector:
        return z * self.scales

    def solve(self, residual: Vector) -> Vector:
        is_valid = require(jnp.all(self.scales != 0, -1), "cov", "has a zero variance, so it has no inverse")
        return self.whiten(self.whiten(residual)) * set_nan_unless(is_valid, jnp.ones_like(self.scales))

    def log_det(self) -> Scalar:
        return linalg.scaled_log_det(self.scales, 0)

    # The next three add log 2π for each non-zero scale inside the kernel, which saves a pass to count the rank.

    def compute_log_density(self, x: Vector, mean: Vector, masked_count: Scalar | int = 0) -> Scalar:
        return combine_log_density(linalg.scaled_distance_plus_log_det(self.scales, x, mean, LOG_2PI), 0, -masked_count)

    def compute_masked_log_density(self, x: Vector, mean: Vector, mask: Mask) -> Scalar:
        return Diagonal.from_leaves(jnp.where(mask, self.scales, 0)).compute_log_density(x, mean)

    def compute_entropy(self) -> Scalar:
        return 0.5 * linalg.scaled_log_det(self.scales, LOG_2PI + 1)

    def compute_trace_ratio(self, other: Covariance) -> Scalar:
        if stores_root(other):
            return compute_trace_ratio_by_root(self, other)
        return linalg.sum_last_axis(compute_stddev(other), self.compute_precision_diagonal(), map_fn=multiply_variance)

    def rank(self) -> Scalar:
        return linalg.sum_last_axis(self.scales, map_fn=_count_nonzero)

    def squared_mahalanobis(self, x: Vector, mean: Vector) -> Scalar:
        return linalg.scaled_distance(self.scales, x, mean)

    def compute_precision_diagonal(self) -> Vector:
        return jnp.where(self.scales == 0, jnp.inf, linalg.replace_zeros(self.scales) ** -2)

    def marginalize_masked(self, mask: Mask) -> "Diagonal":
        return Diagonal.from_leaves(jnp.where(mask, self.scales, 1))

    def condition_masked(self, residual: Vector, mask: Mask) -> tuple[Vector, "Diagonal", "Diagonal"]:
        return (
            self._make_zero_shift(residual),
            Diagonal.from_leaves(jnp.where(mask, 0, self.scales)),
            self.marginalize_masked(mask),
        )

    def inverse_retract(self, other: Self) -> Tangent:
        return (compute_log_ratio(other.scale, self.scale),)

    def _make_zero_shift(self, residual: Vector) -> Vector:
        """Zero, or NaN where `residual` is not finite."""
        return propagate_nan(jnp.zeros(1, self.dtype), linalg.sum_last_axis(residual)[..., None])


class Diagonal(Uncorrelated):
    """The covariance of independent coordinates, Σ = diag(variance).

    A coordinate of zero variance is exact, and the density is that of the others.

    Args:
        variance: `(..., d)`, non-negative.

    Raises:
        ValueError: If `variance` is a scalar, negative or not finite.

    Examples:
        >>> print(np.asarray(gj.Diagonal([4.0, 9.0]).matrix).round(3))
        [[4. 0.]
         [0. 9.]]
    """

    _children = ("scale",)
    _event_ndim = 1

    @align_labels
    def __init__(self, variance: VarianceLike) -> None:
        self._store(_validate_and_factor(variance))

    @classmethod
    @operation
    def from_scale(cls, stddev: VarianceLike) -> Self:
        """Build Σ = diag(stddev²). `stddev` is never squared, so the variance may be outside the dtype's range.

        Args:
            stddev: `(..., d)`, non-negative.

        Returns:
            A `Diagonal` of dimension d.

        Raises:
            ValueError: If `stddev` is a scalar, negative, subnormal or not finite.
        """
        check_ndim(stddev, "stddev", "d", "For one variable, pass stddev[..., None].")
        problem = f"underflows in {stddev.dtype}"
        is_valid = require(~_is_subnormal(stddev), "stddev", problem, _RANGE_REMEDY)
        return cls.from_leaves(set_nan_unless(is_valid, validate_non_negative(stddev, "stddev")))

    @classmethod
    @operation
    def from_log_scale(cls, log_stddev: LogScaleLike) -> Self:
        """Build Σ = diag(exp(log_stddev)²), with no squaring.

        Args:
            log_stddev: `(..., d)`, from about −87 to 88 in float32 and −708 to 709 in float64; or −inf for an exact
                coordinate.

        Returns:
            A `Diagonal` of dimension d.

        Raises:
            ValueError: If `log_stddev` is a scalar, NaN or outside that range.
        """
        check_ndim(log_stddev, "log_stddev", "d", "For one variable, pass log_stddev[..., None].")
        require(~jnp.isnan(log_stddev), "log_stddev", "is NaN")
        stddev = jnp.exp(log_stddev)
        is_valid = require(
            jnp.isneginf(log_stddev) | (jnp.isfinite(stddev) & (stddev >= jnp.finfo(stddev.dtype).tiny)),
            "log_stddev",
            f"has an exponential that underflows or overflows in {stddev.dtype}",
            f"Clip it. {_RANGE_REMEDY}",
            lambda index: f"it is {log_stddev[index]:.4g}",
        )
        return cls.from_leaves(set_nan_unless(is_valid, stddev))

    @property
    def dim(self) -> int:
        return self.scale.shape[-1]

    @property
    def scales(self) -> Vector:
        """The stored `scale`, `(..., d)`."""
        return self.scale

    @classmethod
    def from_scatter(cls, scatter: Vector) -> Self:
        """Build the maximum-likelihood estimate, for the estimators.

        Args:
            scatter: The diagonal of the sample covariance, `(..., d)`.

        Returns:
            A `Diagonal` with those variances.
        """
        return cls.from_leaves(linalg.safe_sqrt(scatter))

    def marginalize(self, indices: Selection) -> Self:
        return self.from_leaves(indices.take_selected(self.scale))

    def condition(self, indices: Selection, residual: Vector) -> tuple[Vector, Self]:
        return self._make_zero_shift(residual), self.from_leaves(indices.take_remaining(self.scale))

    def retract(self, tangent: Tangent) -> Self:
        return self.from_leaves(self.scale * jnp.exp(tangent[0]))


def is_diagonal(structure: Any) -> TypeGuard[Uncorrelated]:
    """Whether a covariance, or a covariance class, has no correlations by construction."""
    return issubclass(structure if isinstance(structure, type) else type(structure), Uncorrelated)


def _is_subnormal(x: Array) -> Array:
    """Read from the bits, because XLA's comparisons treat a subnormal number as 0."""
    info = jnp.finfo(x.dtype)
    magnitude = lax.bitcast_convert_type(lax.stop_gradient(x), jnp.dtype(f"uint{info.bits}")) << 1
    return (magnitude != 0) & (magnitude >> (info.nmant + 1) == 0)


def _count_nonzero(scale: Array) -> Array:
    return (scale != 0).astype(scale.dtype)


@operation
def _validate_and_factor(variance: VarianceLike) -> Vector:
    check_ndim(variance, "variance", "d", "For one variance in every direction, use gj.Isotropic(variance, dim).")
    return linalg.safe_sqrt(validate_non_negative(variance, "variance"))
