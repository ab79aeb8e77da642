"""One variance in every direction."""

from typing import Self

import jax.numpy as jnp

from gaussjax import linalg
from gaussjax.core.annotations import PositiveLike
from gaussjax.core.checks import validate_non_negative
from gaussjax.core.labels import align_labels
from gaussjax.core.operation import operation
from gaussjax.core.selection import Selection
from gaussjax.core.shapes import Scalar, Vector, check_count
from gaussjax.covariance.base import Tangent
from gaussjax.covariance.diagonal import Uncorrelated


class Isotropic(Uncorrelated):
    """The same variance in every direction, Σ = variance · I.

    Args:
        variance: `(...)`, non-negative. All its axes are batch axes.
        dim: The number of coordinates, d.

    Raises:
        ValueError: If `variance` is negative or not finite, or `dim` is not a positive Python integer.

    Examples:
        >>> print(np.asarray(gj.Isotropic(4.0, dim=2).matrix).round(3))
        [[4. 0.]
         [0. 4.]]
    """

    _children = ("scale",)
    _static = ("_dim",)
    _event_ndim = 0
    _dim: int

    @align_labels
    def __init__(self, variance: PositiveLike, dim: int) -> None:
        check_count(dim, "dim")
        self._store(_validate_and_factor(variance), int(dim))

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def scales(self) -> Vector:
        """The stored `scale`, broadcast to `(..., d)`."""
        return jnp.broadcast_to(self.scale[..., None], (*self.scale.shape, self.dim))

    @classmethod
    def from_scatter(cls, scatter: Vector) -> Self:
        """Build the maximum-likelihood estimate, for the estimators.

        Args:
            scatter: The diagonal of the sample covariance, `(..., d)`.

        Returns:
            An `Isotropic` whose variance is the mean of `scatter`.
        """
        return cls.from_leaves(linalg.safe_sqrt(scatter.mean(-1)), scatter.shape[-1])

    def marginalize(self, indices: Selection) -> Self:
        return self.from_leaves(self.scale, indices.count)

    def condition(self, indices: Selection, residual: Vector) -> tuple[Vector, Self]:
        return self._make_zero_shift(residual), self.from_leaves(self.scale, self.dim - indices.count)

    def retract(self, tangent: Tangent) -> Self:
        return self.from_leaves(self.scale * jnp.exp(tangent[0]), self.dim)


@operation
def _validate_and_factor(variance: PositiveLike) -> Scalar:
    return linalg.safe_sqrt(validate_non_negative(variance, "variance"))
