"""A covariance given by its inverse."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from gaussjax import linalg
from gaussjax.core.annotations import SquareLike
from gaussjax.core.labels import align_labels
from gaussjax.core.operation import operation
from gaussjax.core.pytree import multiply_leaves
from gaussjax.core.selection import Selection
from gaussjax.core.shapes import Scalar, Square, Vector
from gaussjax.covariance.base import Covariance, Tangent
from gaussjax.covariance.dense import Dense
from gaussjax.covariance.root import Root
from gaussjax.covariance.tangents import count_triangle_parameters, unpack_triangle
from gaussjax.covariance.validation import validate_cholesky


class Precision(Covariance):
    """A covariance given by its inverse, Σ = precision⁻¹. Densities and conditioning never form Σ.

    Args:
        precision: `(..., d, d)`.

    Raises:
        ValueError: If `precision` is not square, finite, symmetric and positive definite.

    Examples:
        >>> print(np.asarray(gj.Precision([[2.0, -1.0], [-1.0, 1.0]]).matrix).round(3))
        [[1. 1.]
         [1. 2.]]
    """

    _children = ("inverse_lower",)
    _event_ndim = 2
    inverse_lower: Square  # M = L⁻¹, lower-triangular, so that the precision is MᵀM

    @align_labels
    def __init__(self, precision: SquareLike) -> None:
        self._store(_validate_and_factor(precision))

    @classmethod
    def from_scatter(cls, scatter: Square) -> Self:
        """Build the maximum-likelihood estimate, for the estimators.

        Args:
            scatter: The sample covariance, `(..., d, d)`.

        Returns:
            A `Precision` of dimension d.

        Raises:
            ValueError: If `scatter` is singular to working precision.
        """
        return cls._from_dense(Dense.from_scatter(scatter))

    @classmethod
    def from_floored_scatter(cls, scatter: Square, floor: Vector) -> tuple[Self, Array]:
        """Build the estimate of `from_scatter` under a variance floor, for the estimators.

        Args:
            scatter: The sample covariance, `(..., d, d)`.
            floor: The variance floor, `(..., d)`.

        Returns:
            A `Precision`, and a boolean array that is True for each batch element where the floor is active.
        """
        dense, at_floor = Dense.from_floored_scatter(scatter, floor)
        return cls._from_dense(dense), at_floor

    @property
    def dim(self) -> int:
        return self.inverse_lower.shape[-1]

    @property
    @operation
    def precision(self) -> Square:
        """Σ⁻¹ as a `(..., d, d)` array."""
        return linalg.gram(self._get_whitener().mT)

    @property
    def num_parameters(self) -> int:
        return count_triangle_parameters(self.inverse_lower)

    def factorize(self) -> Root:
        return self.to_dense().factorize()

    def compute_cholesky(self) -> Square:
        return self.to_dense().compute_cholesky()

    def rescale(self, factor: Scalar) -> Self:
        return multiply_leaves(self, 1 / factor)

    def whiten(self, residual: Vector) -> Vector:
        return linalg.matvec(self._get_whitener(), residual)

    def unwhiten(self, z: Vector) -> Vector:
        return linalg.solve(self.inverse_lower, z)

    def solve(self, residual: Vector) -> Vector:
        return linalg.matvec(self._get_whitener().mT, self.whiten(residual))

    def squared_mahalanobis(self, x: Vector, mean: Vector) -> Scalar:
        return linalg.squared_mahalanobis(self.inverse_lower, x, mean, inverted=True)

    def log_det(self) -> Scalar:
        return -2 * linalg.log_abs_det(self.inverse_lower)

    def marginalize(self, indices: Selection) -> Self:
        if indices.order is None:
            return self.from_leaves(self.inverse_lower[..., : indices.count, : indices.count])
        return self._from_dense(self.to_dense().marginalize(indices))

    def condition(self, indices: Selection, residual: Vector) -> tuple[Vector, Self]:
        # The shift s minimises |M_given residual + M_others s|, and M_others is the new precision's root.
        whitener, k = self._get_whitener(), indices.count
        projection = linalg.matvec(indices.take_selected(whitener), residual)
        if indices.order is None:
            remaining, projection = whitener[..., k:, k:], projection[..., k:]
        else:
            lower, basis = linalg.lq(jnp.flip(indices.take_remaining(whitener).mT, -2))
            remaining, projection = jnp.flip(lower, (-2, -1)).mT, jnp.flip(linalg.matvec(basis, projection), -1)
        return -linalg.solve(remaining, projection), self.from_leaves(remaining)

    def retract(self, tangent: Tangent) -> Self:
        return self.from_leaves(
            linalg.matmul(linalg.invert(unpack_triangle(tangent[0], self.dim)), self._get_whitener())
        )

    def inverse_retract(self, other: Self) -> Tangent:
        return self.to_dense().inverse_retract(other.to_dense())

    @classmethod
    def _from_dense(cls, dense: Dense) -> Self:
        return cls.from_leaves(linalg.invert(dense.lower))

    def to_dense(self) -> Dense:
        return Dense.from_leaves(linalg.invert(self.inverse_lower))

    def _get_whitener(self) -> Square:
        return jnp.tril(self.inverse_lower)


@operation
def _validate_and_factor(precision: SquareLike) -> Square:
    remedy = "A singular precision is not a distribution; add a weak prior to it."
    return jnp.flip(validate_cholesky(precision, "precision", remedy, reverse=True), (-2, -1)).mT
