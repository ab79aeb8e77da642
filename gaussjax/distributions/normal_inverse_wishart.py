"""The conjugate prior for a Gaussian's mean and covariance."""

import math
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import multigammaln

from gaussjax import covariance, linalg
from gaussjax.core.annotations import Key, MeanLike, PositiveLike, RowsLike, SquareLike, WeightsLike
from gaussjax.core.checks import require, validate_above, validate_finite
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import Batched, pad_batch
from gaussjax.core.shapes import (
    Rows,
    Scalar,
    Shape,
    Square,
    Vector,
    Weights,
    broadcast_batch_shapes,
    check_ndim,
    check_vector,
    pad_to,
)
from gaussjax.covariance import LOG_2PI, Covariance, Dense, Tangent, as_covariance, factor_scatter
from gaussjax.distributions.base import check_type, normalize_shape
from gaussjax.distributions.gamma import log_gamma_ratio, sample_log_gamma
from gaussjax.distributions.gaussian import Gaussian
from gaussjax.distributions.student_t import StudentT
from gaussjax.moments import Moments, summarize


class NormalInverseWishart(Batched):
    """The conjugate prior of a Gaussian's mean and covariance, or a batch of them.

    Σ ~ IW(ν, Ψ) and μ | Σ ~ N(m, Σ / κ).

    Args:
        mean: m, `(..., d)`.
        mean_count: κ, `(...)`, positive: the number of pseudo-observations of the mean.
        dof: ν, `(...)`, above d − 1.
        scale_matrix: Ψ, as a `(..., d, d)` array or a covariance structure of full rank. It is stored as `Dense`.

    Raises:
        ValueError: If the shapes do not match, a value is not finite, `mean_count` or `dof` is out of range, or
            `scale_matrix` is not symmetric and positive definite.

    Examples:
        >>> prior = gj.NormalInverseWishart([0.0], 2.0, 3.0, [[1.0]])
        >>> posterior = prior.posterior([[1.0], [3.0]])
        >>> print(f"{posterior.mean[0]:.2f} {posterior.dof:.2f} {posterior.scale_matrix[0, 0]:.2f}")
        1.00 5.00 7.00
    """

    _children = ("mean", "log_mean_count", "log_excess_dof", "scale")
    _event_ndim = 1
    mean: Vector
    log_mean_count: Scalar
    log_excess_dof: Scalar  # log(dof − d + 1)
    scale: Dense

    @align_labels
    def __init__(
        self, mean: MeanLike, mean_count: PositiveLike, dof: PositiveLike, scale_matrix: Covariance | SquareLike
    ) -> None:
        built = _build_validated(mean, mean_count, dof, scale_matrix)
        self._store(built.mean, built.log_mean_count, built.log_excess_dof, built.scale)

    @classmethod
    def from_broadcast_leaves(cls, mean: Vector, mean_count: Scalar, excess_dof: Scalar, scale: Covariance) -> Self:
        """Build an instance from m, κ, ν − d + 1 and Ψ, with no validation of their values."""
        batch = broadcast_batch_shapes(
            mean=mean.shape[:-1],
            mean_count=mean_count.shape,
            dof=excess_dof.shape,
            scale_matrix=scale.batch_shape,
        )
        logs = (pad_to(jnp.log(value), len(batch)) for value in (mean_count, excess_dof))
        return cls.from_leaves(jnp.broadcast_to(mean, (*batch, scale.dim)), *logs, pad_batch(scale, len(batch)))

    def _get_location_and_scale(self) -> tuple[Array, Array]:
        return self.mode()._get_location_and_scale()

    @property
    def dim(self) -> int:
        """The dimension of the Gaussians, d."""
        return self.mean.shape[-1]

    @property
    def mean_count(self) -> Scalar:
        """κ, `(...)`: the number of pseudo-observations of the mean."""
        return jnp.broadcast_to(jnp.exp(self.log_mean_count), self.batch_shape)

    @property
    def dof(self) -> Scalar:
        """ν, `(...)`: the inverse Wishart's degrees of freedom."""
        return jnp.broadcast_to(jnp.exp(self.log_excess_dof) + (self.dim - 1), self.batch_shape)

    @property
    def scale_matrix(self) -> Square:
        """Ψ, `(..., d, d)`: the inverse Wishart's scale matrix."""
        return Gaussian.from_leaves(self.mean, self.scale).covariance_matrix

    @operation
    def posterior(self, data: RowsLike | Moments, *, weights: WeightsLike | None = None) -> Self:
        """Compute the conjugate update.

        For n rows with mean x̄ and covariance C, κ and ν increase by n, m becomes (κ m + n x̄) / (κ + n), and Ψ
        becomes Ψ + n C + κ n / (κ + n) · (x̄ − m)(x̄ − m)ᵀ.

        Args:
            data: `(..., n, d)` rows, or their `Moments`.
            weights: `(..., n)`, non-negative frequency weights, or None for 1.

        Returns:
            A `NormalInverseWishart` of dimension d.

        Raises:
            ValueError: If `data` is not finite, a weight is negative, or `weights` is given with `Moments`.
        """
        return self._compute_posterior(data, weights)[1]

    @operation
    def log_evidence(self, data: RowsLike | Moments, *, weights: WeightsLike | None = None) -> Scalar:
        """Compute the log marginal likelihood of `data`, with μ and Σ integrated out.

        Args:
            data: `(..., n, d)` rows, or their `Moments`.
            weights: `(..., n)`, non-negative frequency weights, or None for 1.

        Returns:
            `(...)`.

        Raises:
            ValueError: As `posterior` does.
        """
        count, posterior = self._compute_posterior(data, weights)
        halves = (jnp.exp(self.log_excess_dof)[..., None] + jnp.arange(self.dim, dtype=self.dtype)) / 2
        gammas = log_gamma_ratio(halves, count[..., None] / 2).sum(-1)
        log_det_ratio = posterior.scale.log_det() - self.scale.log_det()
        log_normalizer = self.dof * log_det_ratio + count * (posterior.scale.log_det() + self.dim * math.log(math.pi))
        return gammas - 0.5 * (log_normalizer + self.dim * jnp.log1p(count / self.mean_count))

    @operation
    def log_prob(self, gaussian: Gaussian) -> Scalar:
        """Compute the joint log density, log N(μ; m, Σ / κ) + log IW(Σ; ν, Ψ).

        Args:
            gaussian: N(μ, Σ), which may be a batch.

        Returns:
            `(...)`.

        Raises:
            ValueError: If `gaussian` is not a `Gaussian` of dimension d.
        """
        check_type(gaussian, Gaussian, "gaussian")
        check_vector(gaussian.mean, "gaussian", self.dim)
        broadcast_batch_shapes(prior=self.batch_shape, gaussian=gaussian.batch_shape)
        cov, dof, dim = gaussian.cov, self.dof, self.dim
        quadratic = self.mean_count * cov.squared_mahalanobis(
            self.mean, gaussian.mean
        ) + covariance.compute_trace_ratio(cov, self.scale)
        log_normalizer = dof * (self.scale.log_det() - dim * math.log(2)) + dim * (self.log_mean_count - LOG_2PI)
        return 0.5 * (log_normalizer - quadratic - (dof + dim + 2) * cov.log_det()) - multigammaln(dof / 2, dim)

    @operation
    def mode(self) -> Gaussian:
        """Compute the joint mode: μ = m and Σ = Ψ / (ν + d + 2).

        Returns:
            A `Gaussian` with a `Dense` covariance.
        """
        return Gaussian.from_broadcast_leaves(
            self.mean, covariance.rescale(self.scale, (self.dof + self.dim + 2) ** -0.5)
        )

    @operation
    def predictive(self) -> StudentT:
        """Compute the predictive distribution of one row.

        It has ν − d + 1 degrees of freedom, location m, and scale matrix Ψ (κ + 1) / (κ (ν − d + 1)).

        Returns:
            A `StudentT` with a `Dense` scale.
        """
        scale_factor = jnp.sqrt((1 + jnp.exp(-self.log_mean_count)) * jnp.exp(-self.log_excess_dof))
        return StudentT.from_broadcast_leaves(
            self.log_excess_dof, Gaussian.from_broadcast_leaves(self.mean, covariance.rescale(self.scale, scale_factor))
        )

    @operation
    def sample(self, key: Key, shape: Shape = ()) -> Gaussian:
        """Draw reparameterised samples of μ and Σ, which are differentiable in the parameters.

        Args:
            key: A JAX random key.
            shape: The sample shape.

        Returns:
            A `Gaussian` of batch shape `(*shape, *batch_shape)`, with a `Dense` covariance.
        """
        gamma_key, normal_key, mean_key = jax.random.split(key, 3)
        shape, dim = normalize_shape(shape) + self.batch_shape, self.dim
        # Bartlett's factor in reverse order: BᵀB is a standard Wishart, so L B⁻¹ is Σ's Cholesky factor.
        halves = (jnp.exp(self.log_excess_dof)[..., None] + jnp.arange(dim, dtype=self.dtype)) / 2
        pivots = jnp.exp((sample_log_gamma(gamma_key, halves, (*shape, dim)) + math.log(2)) / 2)
        below = jnp.tril(linalg.draw(jax.random.normal, normal_key, (*shape, dim, dim), self.dtype), -1)
        lower = linalg.solve_rows(
            below + linalg.diagonal_matrix(pivots), covariance.factorize(self.scale).to_matrix(), transpose=True
        )
        cov = Dense.from_leaves(lower)
        return Gaussian.from_broadcast_leaves(
            self.mean + covariance.sample_residuals(cov, mean_key, shape) / jnp.sqrt(self.mean_count)[..., None], cov
        )

    def retract(self, tangent: Tangent) -> Self:
        """Apply a step in local coordinates, for `fit` and `parameterize`.

        Args:
            tangent: The tangent of N(m, Ψ), and the steps of log κ and log(ν − d + 1), each `(...)`.

        Returns:
            A `NormalInverseWishart` of dimension d.
        """
        gaussian = Gaussian.from_leaves(self.mean, self.scale).retract(tangent[0])
        return self.from_leaves(
            gaussian.mean, self.log_mean_count + tangent[1], self.log_excess_dof + tangent[2], gaussian.cov
        )

    def inverse_retract(self, other: Self) -> Tangent:
        """Compute the step in local coordinates that leads to `other`.

        Args:
            other: A `NormalInverseWishart` of dimension d.

        Returns:
            The `tangent` for which `retract(tangent)` is `other`.
        """
        gaussian_tangent = Gaussian.from_leaves(self.mean, self.scale).inverse_retract(
            Gaussian.from_leaves(other.mean, other.scale)
        )
        return gaussian_tangent, other.log_mean_count - self.log_mean_count, other.log_excess_dof - self.log_excess_dof

    def _compute_posterior(self, data: Rows | Moments, weights: Weights | None) -> tuple[Scalar, Self]:
        count, mean, scatter = summarize(data, weights)
        check_vector(mean, "data", self.dim)
        broadcast_batch_shapes(prior=self.batch_shape, data=count.shape)
        total, difference = self.mean_count + count, mean - self.mean
        between = (difference * jnp.sqrt(self.mean_count / total)[..., None])[..., None]
        within = factor_scatter(scatter)
        root = linalg.safe_sqrt(count)[..., None, None] * linalg.concatenate([between, within], -1)
        scale = Dense.from_wide_root(
            linalg.concatenate([root, covariance.factorize(self.scale).to_matrix()], -1), False
        )
        excess_dof = jnp.exp(self.log_excess_dof) + count
        return count, self.from_broadcast_leaves(
            self.mean + difference * (count / total)[..., None], total, excess_dof, scale
        )


@operation
def _build_validated(
    mean: MeanLike, mean_count: PositiveLike, dof: PositiveLike, scale_matrix: Covariance | SquareLike
) -> NormalInverseWishart:
    check_ndim(mean, "mean", "d")
    scale = as_covariance(scale_matrix, "scale_matrix")
    check_vector(mean, "mean", scale.dim)
    excess_dof = validate_above(dof, scale.dim - 1, "dof") - (scale.dim - 1)
    lower = covariance.compute_cholesky(scale)
    is_valid = require(linalg.is_invertible(lower), "scale_matrix", "is singular", "It must be positive definite.")
    dense = Dense.from_leaves(set_nan_unless(is_valid, lower))
    return NormalInverseWishart.from_broadcast_leaves(
        validate_finite(mean, "mean"), validate_above(mean_count, 0, "mean_count"), excess_dof, dense
    )
