"""The sufficient statistics of a Gaussian."""

from collections.abc import Hashable
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core.annotations import MeanLike, PositiveLike, RowsLike, SquareLike, WeightsLike
from gaussjax.core.checks import validate_finite, validate_non_negative, validate_rows
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import Batched
from gaussjax.core.shapes import (
    Rows,
    Scalar,
    Square,
    Vector,
    Weights,
    broadcast_batch_shapes,
    check_dense_size,
    check_ndim,
    check_vector,
)
from gaussjax.covariance.validation import check_semidefinite

_MAX_DITHERED_FRACTION = 2.0**-10  # of the sum; the rounding of a larger update has no bias that matters


class Moments(Batched):
    """The sufficient statistics of a Gaussian: the count, mean and covariance of a set of rows.

    Args:
        count: `(...)`, the number of rows, or their total weight.
        mean: `(..., d)`.
        covariance: `(..., d, d)`, divided by `count`, not by `count - 1`.

    Raises:
        ValueError: If the shapes do not match, a value is not finite, `count` is negative, or `covariance` is not
            symmetric and positive semidefinite.

    Examples:
        >>> moments = gj.Moments.from_data([[0.0], [2.0]]).merge(gj.Moments.from_data([[4.0], [6.0]]))
        >>> print(f"{moments.count:.0f} {moments.mean[0]:.2f} {moments.covariance[0, 0]:.2f}")
        4 3.00 5.00
    """

    _children = ("count", "mean", "covariance")
    _event_ndim = 0
    count: Scalar
    mean: Vector
    covariance: Square

    @align_labels
    def __init__(self, count: PositiveLike, mean: MeanLike, covariance: SquareLike) -> None:
        built = _build_validated(count, mean, covariance)
        self._store(built.count, built.mean, built.covariance)

    @classmethod
    @operation
    def from_data(cls, x: RowsLike, weights: WeightsLike | None = None) -> Self:
        """Compute the moments of a set of rows.

        Args:
            x: `(..., n, d)`.
            weights: `(..., n)`, non-negative frequency weights, or None for 1. With `(n, d)` rows, `(k, n)` weights
                give a batch of k.

        Returns:
            `Moments` of batch shape `(...)`.

        Raises:
            ValueError: If `x` is not finite, or a weight is negative.
        """
        return cls.from_leaves(*summarize(x, weights, "x"))

    def _get_location_and_scale(self) -> tuple[Array, Array]:
        return self.mean[..., None, :], jnp.sqrt(linalg.diagonal(self.covariance))[..., None, :]

    @property
    def dim(self) -> int:
        """The number of columns, d."""
        return self.mean.shape[-1]

    @operation
    def merge(self, other: Self) -> Self:
        """Compute the moments of the union of two sets of rows.

        Small updates are rounded stochastically, so that a long sequence of merges accumulates no rounding bias.

        Args:
            other: `Moments` of dimension d. With a count of 0 it changes nothing.

        Returns:
            `Moments` of the broadcast batch shape.

        Raises:
            ValueError: If the shapes do not match.
        """
        check_vector(other.mean, "other", self.dim)
        broadcast_batch_shapes(self=self.batch_shape, other=other.batch_shape)
        count = self.count + other.count
        # Update the operand with the larger count, so that the rounding error scales with the other's fraction.
        swap = other.count > self.count
        fraction = (jnp.where(swap, self.count, other.count) / jnp.where(count == 0, 1, count))[..., None]
        swap = swap[..., None]
        base, difference = _get_base_and_difference(swap, self.mean, other.mean)
        base_covariance, change = _get_base_and_difference(swap[..., None], self.covariance, other.covariance)
        between = _compute_outer(jnp.where(fraction == 0, 0, difference)) * (1 - fraction[..., None])
        dither = _make_dither(count, difference)
        larger_count, smaller_count = jnp.maximum(self.count, other.count), jnp.minimum(self.count, other.count)
        return self.from_leaves(
            _add_unbiased(larger_count, smaller_count, dither),
            _add_unbiased(base, fraction * difference, dither[..., None]),
            _add_unbiased(base_covariance, fraction[..., None] * (change + between), dither[..., None, None]),
        )

    def all_reduce(self, axis_name: Hashable) -> Self:
        """Merge the moments across a named axis of `shard_map` or `vmap`.

        Args:
            axis_name: The name of the mapped axis.

        Returns:
            `Moments` of the same shape, equal at every index of that axis.
        """
        count = lax.psum(self.count, axis_name)
        fraction = (self.count / jnp.where(count == 0, 1, count))[..., None]
        mean = lax.psum(fraction * self.mean, axis_name)
        mean += lax.psum(fraction * (self.mean - mean), axis_name)  # so that a constant column stays exact
        scatter = fraction[..., None] * (self.covariance + _compute_outer(self.mean - mean))
        return self.from_leaves(count, mean, lax.psum(scatter, axis_name))


def summarize(
    data: Rows | Moments, weights: Weights | None, name: str = "data", *, correlated: bool = True
) -> tuple[Scalar, Vector, Array]:
    """The count, mean and covariance of rows or `Moments`; only the variances if not `correlated`."""
    if isinstance(data, Moments):
        if weights is not None:
            raise ValueError("weights apply to rows, not to Moments. Give them to Moments.from_data.")
        return data.count, data.mean, data.covariance if correlated else linalg.diagonal(data.covariance)
    _, weights = validate_rows(data, None, weights, name)  # an infinite value gives NaN moments by itself
    if correlated:
        check_dense_size(data.shape[-1])
    return linalg.compute_row_moments(data, weights, correlated)


def _make_dither(count: Scalar, difference: Vector) -> Scalar:
    """A pseudo-random number in (−½, ½) for each merge, by MurmurHash3's finaliser on the bits of its inputs."""
    count_bits, difference_bits = (
        lax.bitcast_convert_type(lax.stop_gradient(v).astype(jnp.float32), jnp.uint32)
        for v in (count, jnp.abs(difference))
    )
    bits = count_bits + difference_bits.sum(-1, dtype=jnp.uint32)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ bits >> shift) * jnp.uint32(multiplier)
    return ((bits >> 16).astype(count.dtype) + 0.5) / 2**16 - 0.5


def _add_unbiased(base: Array, update: Array, dither: Array) -> Array:
    """Stochastic rounding of the sum, so that updates under half a unit in the last place count on average."""
    total = jnp.abs(lax.stop_gradient(base + update))
    spacing = total - jnp.nextafter(total, jnp.zeros_like(total))
    is_small = (update != 0) & (jnp.abs(update) < _MAX_DITHERED_FRACTION * total)
    return base + (update + jnp.where(is_small, dither * spacing, 0))


def _compute_outer(vector: Vector) -> Square:
    return vector[..., None] * vector[..., None, :]


def _get_base_and_difference(swap: Array, a: Array, b: Array) -> tuple[Array, Array]:
    return jnp.where(swap, b, a), jnp.where(swap, a - b, b - a)


@operation
def _build_validated(count: PositiveLike, mean: MeanLike, covariance: SquareLike) -> Moments:
    check_ndim(mean, "mean", "d")
    covariance = set_nan_unless(check_semidefinite(covariance, "covariance")[0], covariance)
    check_vector(mean, "mean", covariance.shape[-1])
    batch = broadcast_batch_shapes(count=count.shape, mean=mean.shape[:-1], covariance=covariance.shape[:-2])
    return Moments.from_leaves(
        jnp.broadcast_to(validate_non_negative(count, "count"), batch),
        jnp.broadcast_to(validate_finite(mean, "mean"), batch + mean.shape[-1:]),
        jnp.broadcast_to((covariance + covariance.mT) / 2, batch + covariance.shape[-2:]),
    )
