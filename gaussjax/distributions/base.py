"""The base class of distributions over vectors."""

import abc
from typing import Any, Self

from gaussjax import covariance, linalg
from gaussjax.core.annotations import MaskLike, PointLike, WeightsLike
from gaussjax.core.checks import validate_rows
from gaussjax.core.operation import operation
from gaussjax.core.pytree import Batched, append_batch_axis
from gaussjax.core.shapes import Mask, Rows, Scalar, Shape, Vector, Weights, broadcast_batch_shapes, check_vector
from gaussjax.covariance import Tangent
from gaussjax.moments import Moments


class Distribution(Batched, abc.ABC):
    """The base class of distributions over vectors of length d. An instance may be a batch.

    Leading axes `...` are batch axes, and those of the arguments broadcast against `batch_shape`. A shape that does
    not match raises `ValueError`. So does an invalid value if it is concrete; if it is traced, the result is NaN.

    Examples:
        >>> g = gj.Gaussian(jnp.zeros((3, 2)), gj.Diagonal([1.0, 4.0]))
        >>> print(isinstance(g, gj.Distribution), g.batch_shape, g.dim)
        True (3,) 2
    """

    @property
    @abc.abstractmethod
    def dim(self) -> int:
        """The length of the vectors, d."""

    @property
    @abc.abstractmethod
    def variance(self) -> Vector:
        """The variance of each coordinate, `(..., d)`."""

    @property
    @abc.abstractmethod
    def num_parameters(self) -> int:
        """The number of free parameters of one batch element."""

    @abc.abstractmethod
    def log_prob(self, x: Vector, mask: Mask | None = None) -> Scalar:
        """Compute the log density.

        Args:
            x: `(..., d)`.
            mask: `(..., d)`, True where `x` is observed. The other coordinates are marginalised out.

        Returns:
            `(...)`.
        """

    @property
    @operation
    def stddev(self) -> Vector:
        """The standard deviation of each coordinate, `(..., d)`."""
        return linalg.safe_sqrt(self.variance)

    @operation
    def log_likelihood(
        self, data: PointLike | Moments, *, mask: MaskLike | None = None, weights: WeightsLike | None = None
    ) -> Scalar:
        """Compute the log density of a data set: ∑ᵢ weightsᵢ · log p(dataᵢ).

        Args:
            data: `(..., n, d)` rows. A `Gaussian` also accepts their `Moments`.
            mask: `(..., n, d)`, True where `data` is observed.
            weights: `(..., n)`, non-negative frequency weights, or None for 1.

        Returns:
            `(...)`.

        Raises:
            ValueError: If an observed value is not finite or a weight is negative; or if `data` is `Moments` and
                `mask` or `weights` is given, or the distribution is not a `Gaussian`.
        """
        if isinstance(data, Moments):
            if mask is not None or weights is not None:
                raise ValueError("mask and weights apply to rows, not to Moments.")
            self._check_points(data.mean, "data")
            return self._sum_moments_log_prob(data)
        x, weights = validate_rows(data, mask, weights, "data")
        check_vector(x, "data", self.dim)
        broadcast_batch_shapes(model=self.batch_shape, data=x.shape[:-2])
        return self._sum_rows_log_prob(x, mask, weights)

    def _sum_rows_log_prob(self, x: Rows, mask: Mask | None, weights: Weights | None) -> Scalar:
        return covariance.sum_weighted(append_batch_axis(self).log_prob(x, mask), weights)

    def _sum_moments_log_prob(self, moments: Moments) -> Scalar:
        raise ValueError(f"A {type(self).__name__} needs the rows themselves; Moments suffice only for a Gaussian.")

    def _check_points(self, x: Vector, name: str, dim: int | None = None) -> Shape:
        """Check the shape of `x`, and return its batch shape broadcast against the model's."""
        check_vector(x, name, self.dim if dim is None else dim)
        return broadcast_batch_shapes(model=self.batch_shape, **{name: x.shape[:-1]})

    @abc.abstractmethod
    def retract(self, tangent: Tangent) -> Self:
        """Apply a step in local coordinates, for `fit` and `parameterize`.

        Args:
            tangent: A pytree of the structure that `inverse_retract` returns.

        Returns:
            A distribution of the same structure.
        """

    @abc.abstractmethod
    def inverse_retract(self, other: Self) -> Tangent:
        """Compute the step in local coordinates that leads to `other`.

        Args:
            other: A distribution of the same structure.

        Returns:
            The `tangent` for which `retract(tangent)` is `other`: a pytree of arrays, each with the batch axes of the
            leaf that it updates.
        """


def normalize_shape(shape: int | Shape) -> Shape:
    return tuple(shape) if isinstance(shape, tuple) else (shape,)


def check_type(value: Any, expected: type, name: str) -> None:
    if not isinstance(value, expected):
        raise ValueError(f"{name} must be a gj.{expected.__name__}, but is {type(value).__name__}.")
