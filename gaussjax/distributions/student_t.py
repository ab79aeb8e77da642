"""The multivariate Student t distribution."""

import math
from typing import Annotated, Self

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax import covariance, linalg
from gaussjax.core.annotations import (
    IndicesLike,
    Key,
    MaskLike,
    MeanLike,
    PointLike,
    PositiveLike,
    ResultAxes,
    SquareLike,
    ValuesLike,
)
from gaussjax.core.checks import require, validate_above, validate_finite
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import pad_batch
from gaussjax.core.shapes import Scalar, Shape, Square, Vector, broadcast_batch_shapes, check_ndim, check_vector, pad_to
from gaussjax.covariance import Covariance, Tangent, as_covariance
from gaussjax.distributions.base import Distribution, normalize_shape
from gaussjax.distributions.gamma import log_scaled_gamma_ratio, sample_log_gamma
from gaussjax.distributions.gaussian import Gaussian, marginalize_masked

_INFINITE_LOG_DOF = 1000.0  # finite, so that an optimiser can add to it; its exponential is inf in float64
_GAUSSIAN_LOG_DOF = 40.0  # above this, the distribution equals a Gaussian to float64 precision


class StudentT(Distribution):
    """The multivariate Student t distribution, or a batch of them.

    x = μ + z √(ν / u), for independent z ~ N(0, S) and u ~ χ²(ν).

    Args:
        dof: ν, `(...)`, the degrees of freedom, positive. Infinity gives N(μ, S).
        loc: μ, `(..., d)`.
        scale_matrix: S, as a `(..., d, d)` array or a covariance structure.

    Raises:
        ValueError: If the shapes do not match, `dof` is not positive, `loc` is not finite, or an array
            `scale_matrix` is not symmetric and positive definite.

    Examples:
        >>> t = gj.StudentT(4.0, [0.0, 0.0], gj.Diagonal([1.0, 2.0]))
        >>> print(np.asarray(t.variance).round(3))
        [2. 4.]
    """

    _children = ("log_dof", "loc", "scale")
    _event_ndim = 0
    log_dof: Scalar
    loc: Vector
    scale: Covariance

    @align_labels
    def __init__(self, dof: PositiveLike, loc: MeanLike, scale_matrix: Covariance | SquareLike) -> None:
        built = _build_validated(dof, loc, scale_matrix)
        self._store(built.log_dof, built.loc, built.scale)

    @classmethod
    def from_broadcast_leaves(cls, log_dof: Scalar, shape: Gaussian) -> Self:
        """Build an instance from log ν and the Gaussian N(μ, S), with no validation."""
        batch = jnp.broadcast_shapes(log_dof.shape, shape.batch_shape)
        loc = jnp.broadcast_to(shape.mean, (*batch, shape.dim))
        return cls.from_leaves(pad_to(log_dof, len(batch)), loc, pad_batch(shape.cov, len(batch)))

    def _summarize(self) -> str:
        return self._gaussian._summarize()

    @property
    def _finite_dof(self) -> Scalar:
        return jnp.exp(jnp.minimum(self.log_dof, _GAUSSIAN_LOG_DOF))

    @property
    def _gaussian(self) -> Gaussian:
        return Gaussian.from_leaves(self.loc, self.scale)

    def _get_location_and_scale(self) -> tuple[Array, Array]:
        return self._gaussian._get_location_and_scale()

    @property
    def dim(self) -> int:
        """The number of coordinates, d."""
        return self.loc.shape[-1]

    @property
    def num_parameters(self) -> int:
        """The number of free parameters of one batch element, including `dof`."""
        return self._gaussian.num_parameters + 1

    @property
    def dof(self) -> Scalar:
        """The degrees of freedom ν, `(...)`."""
        return jnp.broadcast_to(jnp.exp(self.log_dof), self.batch_shape)

    @property
    def scale_matrix(self) -> Square:
        """S as a `(..., d, d)` array; `scale` keeps its structure."""
        return self._gaussian.covariance_matrix

    @property
    @operation
    def mean(self) -> Vector:
        """`loc`, `(..., d)`. It raises `ValueError` for ν ≤ 1, where no mean exists."""
        return set_nan_unless(
            require(self.log_dof > 0, "dof", "is 1 or less, so there is no mean", "Use loc."), self.loc
        )

    @property
    @operation
    def variance(self) -> Vector:
        """The diagonal of `covariance_matrix`, `(..., d)`."""
        return self._scale_to_covariance(self._gaussian.variance)

    @property
    @operation
    def covariance_matrix(self) -> Square:
        """S ν / (ν − 2), `(..., d, d)`. For ν ≤ 2, its non-zero entries are infinite."""
        return self._scale_to_covariance(self.scale_matrix)

    @operation
    def log_prob(self, x: PointLike, mask: MaskLike | None = None) -> Scalar:
        """Compute the log density.

        p(x) = Γ((ν + d) / 2) / (Γ(ν / 2) √det(νπ S)) · (1 + δ² / ν)^(−(ν + d) / 2), where δ is `mahalanobis(x)`.
        For a singular S it is the density on the support, with the rank for d.

        Args:
            x: `(..., d)`.
            mask: `(..., d)`, True where `x` is observed. The other coordinates are marginalised out, and may be NaN.

        Returns:
            `(...)`, −inf outside the support.

        Raises:
            ValueError: As `Gaussian.log_prob` does.
        """
        marginal, x = marginalize_masked(self._gaussian, x, mask)
        dof, rank = self._finite_dof, marginal.cov.rank() - covariance.count_masked(mask, self.dtype)
        distance = marginal.cov.squared_mahalanobis(x, marginal.mean)
        tail = (dof + rank) * linalg.map_elementwise(_log1p_ratio, distance, dof)
        log_density = covariance.combine_log_density(tail, marginal.cov.log_det(), rank)
        return log_scaled_gamma_ratio(dof / 2, rank / 2) + log_density

    @operation
    def mahalanobis(self, x: PointLike, mask: MaskLike | None = None) -> Scalar:
        """Compute the Mahalanobis distance δ = √((x − μ)ᵀ S⁻¹ (x − μ)). δ² / d follows F(d, ν).

        Args:
            x: `(..., d)`.
            mask: `(..., d)`, True where `x` is observed.

        Returns:
            `(...)`.

        Raises:
            ValueError: As `Gaussian.log_prob` does.
        """
        return self._gaussian.mahalanobis(x, mask)

    @operation
    def sample(self, key: Key, shape: Shape = ()) -> Vector:
        """Draw reparameterised samples, which are differentiable in ν, μ and S.

        Args:
            key: A JAX random key.
            shape: The sample shape.

        Returns:
            `(*shape, *batch_shape, d)`.
        """
        normal_key, gamma_key = jax.random.split(key)
        shape, half = normalize_shape(shape) + self.batch_shape, self._finite_dof / 2
        log_precision = sample_log_gamma(gamma_key, half, shape) - jnp.log(half)
        scale_factor = linalg.map_elementwise(jnp.exp, -log_precision / 2)
        return self.loc + scale_factor[..., None] * covariance.sample_residuals(self.scale, normal_key, shape)

    @operation
    def marginal(self, indices: IndicesLike) -> Annotated[Self, ResultAxes("k")]:
        """Compute the distribution of `x[indices]`.

        Args:
            indices: k distinct integers, or a slice. They give the order of the result's coordinates.

        Returns:
            A `StudentT` of dimension k with the same ν, and the structure that `Gaussian.marginal` gives.

        Raises:
            ValueError: If `indices` is empty, or an index is repeated or out of range.
        """
        return self.from_broadcast_leaves(self.log_dof, self._gaussian.marginal(indices))

    @operation
    def condition(self, indices: IndicesLike, values: ValuesLike) -> Annotated[Self, ResultAxes("r")]:
        """Compute the distribution of the remaining coordinates given `x[indices] = values`.

        It is N(μ, S) conditioned on `values`, with ν + r degrees of freedom and the scale matrix multiplied by
        (ν + δ²) / (ν + r). Here r is the rank of the marginal of `indices`, and δ the distance of `values` in it.

        Args:
            indices: k distinct integers, or a slice, with k < d.
            values: `(..., k)`, in the order of `indices`.

        Returns:
            A `StudentT` of dimension d − k, with the structure that `Gaussian.condition` gives.

        Raises:
            ValueError: As `Gaussian.condition` does.
        """
        remaining = self._gaussian.condition(indices, values)
        if indices.count == 0:
            return self.from_broadcast_leaves(self.log_dof, remaining)
        given, dof = self._gaussian.marginal(indices), self._finite_dof
        new_dof = dof + given.cov.rank()
        scale_factor = jnp.sqrt((dof + given.squared_mahalanobis(values)) / new_dof)
        return self.from_broadcast_leaves(
            jnp.maximum(jnp.log(new_dof), self.log_dof),
            Gaussian.from_broadcast_leaves(remaining.mean, covariance.rescale(remaining.cov, scale_factor)),
        )

    def _scale_to_covariance(self, dispersion: Array) -> Array:
        dof = jnp.broadcast_to(self._finite_dof, self.batch_shape).reshape(
            self.batch_shape + (1,) * (dispersion.ndim - self._batch_ndim)
        )
        inflated = dispersion * (dof / jnp.where(dof <= 2, 1, dof - 2))
        return jnp.where((dof <= 2) & (dispersion != 0), jnp.sign(dispersion) * jnp.inf, inflated)

    def retract(self, tangent: Tangent) -> Self:
        """Apply a step in local coordinates, for `fit` and `parameterize`.

        Args:
            tangent: The step of log ν, `(...)`, and the tangent of N(μ, S). A step cannot raise ν above eps^(−3/2).

        Returns:
            A `StudentT` of the same structure.
        """
        # At this cap the density is Gaussian to rounding error, and far above it derivatives underflow.
        limit = jnp.maximum(-1.5 * math.log(jnp.finfo(self.dtype).eps), self.log_dof)
        return self.from_broadcast_leaves(
            jnp.minimum(self.log_dof + tangent[0], limit), self._gaussian.retract(tangent[1])
        )

    def inverse_retract(self, other: Self) -> Tangent:
        """Compute the step in local coordinates that leads to `other`.

        Args:
            other: A `StudentT` of the same structure.

        Returns:
            The `tangent` for which `retract(tangent)` is `other`, up to the limit on ν.
        """
        return other.log_dof - self.log_dof, self._gaussian.inverse_retract(other._gaussian)


def _log1p_ratio(distance: Array, dof: Array) -> Array:
    return jnp.log1p(distance / dof)


@operation
def _build_validated(dof: PositiveLike, loc: MeanLike, scale_matrix: Covariance | SquareLike) -> StudentT:
    check_ndim(loc, "loc", "d", "For one variable, write gj.StudentT(dof, [loc], [[scale**2]]).")
    scale = as_covariance(scale_matrix, "scale_matrix")
    check_vector(loc, "loc", scale.dim)
    broadcast_batch_shapes(dof=dof.shape, loc=loc.shape[:-1], scale_matrix=scale.batch_shape)
    is_infinite = jnp.isposinf(dof)
    log_dof = jnp.where(
        is_infinite, _INFINITE_LOG_DOF, jnp.log(validate_above(jnp.where(is_infinite, 1, dof), 0, "dof"))
    )
    return StudentT.from_broadcast_leaves(log_dof, Gaussian.from_broadcast_leaves(validate_finite(loc, "loc"), scale))
