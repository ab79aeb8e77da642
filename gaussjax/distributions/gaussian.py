"""The multivariate normal distribution."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from gaussjax import covariance, linalg
from gaussjax.core.annotations import (
    BoundLike,
    IncompleteLike,
    IndicesLike,
    Key,
    MapLike,
    MaskLike,
    MeanLike,
    OffsetLike,
    PointLike,
    ResultAxes,
    ScalarLike,
    SquareLike,
    UnlabelledLike,
    ValuesLike,
    VectorLike,
)
from gaussjax.core.checks import require, validate_finite, validate_points
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import fill_where, propagate_nan, set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import pad_batch
from gaussjax.core.selection import Selection
from gaussjax.core.shapes import (
    Mask,
    Matrix,
    Rows,
    Scalar,
    Shape,
    Square,
    Vector,
    Weights,
    broadcast_batch_shapes,
    check_count,
    check_dense_size,
    check_ndim,
    check_vector,
)
from gaussjax.covariance import Covariance, Precision, Tangent, as_covariance
from gaussjax.distributions import box, chi
from gaussjax.distributions.base import Distribution, normalize_shape
from gaussjax.moments import Moments


class Gaussian(Distribution):
    """The multivariate normal distribution N(μ, Σ), or a batch of them.

    Args:
        mean: μ, `(..., d)`.
        cov: Σ, as a `(..., d, d)` array, which becomes `Dense`, or as a structure such as `Diagonal` or `LowRank`.

    Raises:
        ValueError: If the shapes do not match, `mean` is not finite, or an array `cov` is not symmetric and positive
            definite.

    Examples:
        >>> g = gj.Gaussian([1.0, 2.0], [[4.0, 2.0], [2.0, 2.0]])
        >>> conditional = g.condition([0], [3.0])
        >>> print(f"{conditional.mean[0]:.2f} {conditional.variance[0]:.2f}")
        3.00 1.00
    """

    _children = ("mean", "cov")
    _event_ndim = 1
    _conditional_type: ClassVar[Any]  # `LinearGaussian`, which imports this module and sets it
    mean: Vector
    cov: Covariance

    @align_labels
    def __init__(self, mean: MeanLike, cov: Covariance | SquareLike) -> None:
        built = _build_validated(mean, cov)
        self._store(built.mean, built.cov)

    @classmethod
    @operation
    def from_natural(cls, shift: VectorLike, precision: SquareLike) -> Self:
        """Build a Gaussian from its natural parameters.

        Args:
            shift: Σ⁻¹μ, `(..., d)`.
            precision: Σ⁻¹, `(..., d, d)`.

        Returns:
            A `Gaussian` with a `Precision` covariance.

        Raises:
            ValueError: If `shift` is not finite, or `precision` is not symmetric and positive definite.
        """
        cov = Precision(precision)
        check_vector(shift, "shift", cov.dim)
        broadcast_batch_shapes(shift=shift.shape[:-1], precision=cov.batch_shape)
        return cls.from_broadcast_leaves(
            cov.unwhiten(linalg.solve(cov.inverse_lower, validate_finite(shift, "shift"), transpose=True)), cov
        )

    @classmethod
    def from_broadcast_leaves(cls, mean: Vector, cov: Covariance) -> Self:
        """Build an instance with no validation, broadcasting `mean` to the batch shape and padding that of `cov`."""
        batch = jnp.broadcast_shapes(mean.shape[:-1], cov.batch_shape)
        return cls.from_leaves(jnp.broadcast_to(mean, (*batch, cov.dim)), pad_batch(cov, len(batch)))

    def _broadcast_to_batch(self, value: Array, event_ndim: int = 0) -> Array:
        """Broadcast a result that depends only on the covariance to the full batch shape."""
        event = value.shape[value.ndim - event_ndim :]
        return jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, self.batch_shape + event))

    def _get_location_and_scale(self) -> tuple[Array, Array]:
        return self.mean[..., None, :], self.stddev[..., None, :]

    def _summarize(self) -> str:
        return f"{type(self.cov).__name__}, {self.cov._summarize()}"

    # Parameters.

    @property
    def dim(self) -> int:
        """The number of coordinates, d."""
        return self.mean.shape[-1]

    @property
    def num_parameters(self) -> int:
        """The number of free parameters of one batch element: d, plus those of the covariance."""
        element = self.cov._map_leaves(lambda leaf, event: jnp.empty(event, leaf.dtype))
        return self.dim + element.num_parameters

    @property
    @operation
    def variance(self) -> Vector:
        """The diagonal of Σ, `(..., d)`."""
        return self._broadcast_to_batch(self.cov.diagonal(), 1)

    @property
    @operation
    def stddev(self) -> Vector:
        """The standard deviation of each coordinate, `(..., d)`."""
        return self._broadcast_to_batch(covariance.compute_stddev(self.cov), 1)

    @property
    @operation
    def covariance_matrix(self) -> Square:
        """Σ, `(..., d, d)`."""
        return self._broadcast_to_batch(self.cov.matrix, 2)

    @property
    @operation
    def precision_matrix(self) -> Square:
        """Σ⁻¹, `(..., d, d)`. Σ must be non-singular."""
        check_dense_size(self.dim)
        precision = linalg.map_columns(self.cov.solve, jnp.eye(self.dim, dtype=self.dtype))
        return self._broadcast_to_batch((precision + precision.mT) / 2, 2)

    @property
    @operation
    def natural_parameters(self) -> tuple[Vector, Square]:
        """Σ⁻¹μ, `(..., d)`, and Σ⁻¹, `(..., d, d)`."""
        return self.cov.solve(self.mean), self.precision_matrix

    @property
    @operation
    def scale_tril(self) -> Square:
        """The lower Cholesky factor of Σ, `(..., d, d)`."""
        return self._broadcast_to_batch(covariance.compute_cholesky(self.cov), 2)

    @property
    @operation
    def correlation_matrix(self) -> Square:
        """Σ scaled to a unit diagonal, `(..., d, d)`. A coordinate of zero variance is correlated with no other."""
        return _normalize_diagonal(self.covariance_matrix)

    @property
    @operation
    def partial_correlation_matrix(self) -> Square:
        """The correlation of each pair given all the other coordinates, `(..., d, d)`, with a unit diagonal."""
        return 2 * jnp.eye(self.dim, dtype=self.dtype) - _normalize_diagonal(self.precision_matrix)

    @operation
    def to_dense(self) -> Self:
        """Convert the covariance to `Dense`.

        Returns:
            A `Gaussian` with the same μ and Σ. If Σ is singular, it has moments and samples but no density.
        """
        return self.from_leaves(self.mean, covariance.to_dense(self.cov))

    # Densities and samples.

    @operation
    def log_prob(self, x: PointLike, mask: MaskLike | None = None) -> Scalar:
        """Compute the log density.

        log p(x) = −½ ((x − μ)ᵀ Σ⁻¹ (x − μ) + log det Σ + d log 2π). For a singular Σ it is the density on the
        support, with the pseudo-inverse, the pseudo-determinant and the rank.

        Args:
            x: `(..., d)`.
            mask: `(..., d)`, True where `x` is observed. The other coordinates are marginalised out, and may be NaN.

        Returns:
            `(...)`, −inf outside the support.

        Raises:
            ValueError: If an observed value is not finite, or Σ is singular in a structure that has no density then,
                such as `Dense`.
        """
        self._check_points(x, "x")
        x = validate_points(x, mask, "x", self.dim)
        if mask is None:
            return covariance.compute_log_density(self.cov, x, self.mean)
        return covariance.compute_masked_log_density(self.cov, x, jnp.where(mask, self.mean, 0), mask)

    @operation
    def squared_mahalanobis(self, x: PointLike, mask: MaskLike | None = None) -> Scalar:
        """Compute (x − μ)ᵀ Σ⁻¹ (x − μ).

        Args:
            x: `(..., d)`.
            mask: `(..., d)`, True where `x` is observed. The distance is that of the observed coordinates' marginal.

        Returns:
            `(...)`, infinite outside the support.

        Raises:
            ValueError: As `log_prob` does.
        """
        marginal, x = marginalize_masked(self, x, mask)
        return marginal.cov.squared_mahalanobis(x, marginal.mean)

    @operation
    def mahalanobis(self, x: PointLike, mask: MaskLike | None = None) -> Scalar:
        """Compute the Mahalanobis distance from μ, the square root of `squared_mahalanobis`.

        Args:
            x: `(..., d)`.
            mask: `(..., d)`, True where `x` is observed.

        Returns:
            `(...)`. Its gradient at μ is 0.

        Raises:
            ValueError: As `log_prob` does.
        """
        return linalg.safe_sqrt(self.squared_mahalanobis(x, mask))

    @operation
    def entropy(self) -> Scalar:
        """Compute the differential entropy on the support: ½ (log det Σ + rank · log 2πe).

        Returns:
            `batch_shape`, in nats.
        """
        return self._broadcast_to_batch(covariance.compute_entropy(self.cov))

    @operation
    def sample(self, key: Key, shape: Shape = ()) -> Vector:
        """Draw reparameterised samples, which are differentiable in μ and Σ.

        Args:
            key: A JAX random key.
            shape: The sample shape.

        Returns:
            `(*shape, *batch_shape, d)`.
        """
        return self.mean + covariance.sample_residuals(self.cov, key, normalize_shape(shape) + self.batch_shape)

    def _sum_rows_log_prob(self, x: Rows, mask: Mask | None, weights: Weights | None) -> Scalar:
        if mask is not None:
            return super()._sum_rows_log_prob(x, mask, weights)
        count = x.shape[-2] if weights is None else weights.sum(-1)
        distance = covariance.sum_squared_mahalanobis(self.cov, x, self.mean, weights)
        return covariance.combine_log_density(distance, count * self.cov.log_det(), count * self.cov.rank())

    def _sum_moments_log_prob(self, moments: Moments) -> Scalar:
        sample = self.from_leaves(moments.mean, covariance.make_sample_covariance(moments.covariance, self.cov))
        average = compute_expected_log_prob(self, sample)
        return moments.count * jnp.where((moments.count == 0) & jnp.isinf(average), 0, average)

    # Geometry.

    @operation
    def whiten(self, x: PointLike) -> Vector:
        """Map N(μ, Σ) to N(0, I).

        z = R⁻¹ (x − μ), where R Rᵀ = Σ. For `Dense`, R is the stored Cholesky factor.

        Args:
            x: `(..., d)`.

        Returns:
            `(..., d)`.

        Raises:
            ValueError: As `log_prob` does.
        """
        return self.cov.whiten(linalg.compute_residual(marginalize_masked(self, x, None)[1], self.mean))

    @operation
    def unwhiten(self, z: UnlabelledLike) -> Vector:
        """Map N(0, I) to N(μ, Σ): μ + R z, the inverse of `whiten`.

        Args:
            z: `(..., d)`.

        Returns:
            `(..., d)`.

        Raises:
            ValueError: If `z` is not finite.
        """
        self._check_points(z, "z")
        return self.mean + self.cov.unwhiten(validate_finite(z, "z"))

    @operation
    def principal_axes(self) -> tuple[Vector, Square]:
        """Compute the eigendecomposition Σ = axes · diag(variances) · axesᵀ.

        Returns:
            The variances, `(..., d)`, in descending order, and the axes as the columns of a `(..., d, d)` array.
        """
        variances, axes = linalg.principal_axes(covariance.compute_cholesky(self.cov))
        return self._broadcast_to_batch(variances, 1), self._broadcast_to_batch(axes, 2)

    @operation
    def project(self, x: PointLike) -> Vector:
        """Compute the principal component scores axesᵀ (x − μ), for the axes of `principal_axes`.

        Args:
            x: `(..., d)`.

        Returns:
            `(..., d)`, in descending order of variance.

        Raises:
            ValueError: If `x` is not finite.
        """
        axes = linalg.principal_axes(covariance.compute_cholesky(self.cov))[1]
        return linalg.matvec(axes.mT, linalg.compute_residual(marginalize_masked(self, x, None)[1], self.mean))

    @operation
    def mass_outside(self, radius: ScalarLike) -> Scalar:
        """Compute the probability of a Mahalanobis distance above `radius`.

        This is P(χ² > radius²), with the rank of Σ as the degrees of freedom.

        Args:
            radius: `(...)`, non-negative.

        Returns:
            `(...)`.

        Raises:
            ValueError: If `radius` is negative or NaN.
        """
        broadcast_batch_shapes(model=self.batch_shape, radius=radius.shape)
        is_valid = require(radius >= 0, "radius", "must be zero or more")
        return self._broadcast_to_batch(chi.mass_outside(set_nan_unless(is_valid, radius), self.cov.rank(), self.dim))

    @operation
    def radius_containing(self, mass: ScalarLike) -> Scalar:
        """Compute the quantile of the Mahalanobis distance: the radius at which `mass_outside` is 1 − `mass`.

        Args:
            mass: `(...)`, in [0, 1].

        Returns:
            `(...)`.

        Raises:
            ValueError: If `mass` is outside [0, 1].
        """
        broadcast_batch_shapes(model=self.batch_shape, mass=mass.shape)
        is_valid = require((mass >= 0) & (mass <= 1), "mass", "must be a probability, between 0 and 1")
        return self._broadcast_to_batch(
            chi.radius_containing(set_nan_unless(is_valid, mass), self.cov.rank(), self.dim)
        )

    @operation
    def ellipse(self, mass: ScalarLike = 0.95, num_points: int = 100) -> Matrix:  # type: ignore[assignment]
        """Compute the density contour that encloses the probability `mass`, for d = 2.

        Args:
            mass: `(...)`, in [0, 1].
            num_points: The number of points on the contour.

        Returns:
            `(..., num_points, 2)`, a closed curve.

        Raises:
            ValueError: If d is not 2, `mass` is outside [0, 1], or `num_points` is not a positive integer.
        """
        if self.dim != 2:
            raise ValueError(f"An ellipse needs dimension 2, not {self.dim}. Take marginal([i, j]) first.")
        check_count(num_points, "num_points")
        angle = jnp.linspace(0, 2 * math.pi, num_points, dtype=self.dtype)
        circle = jnp.stack([jnp.cos(angle), jnp.sin(angle)], -1)
        curve = linalg.matmul(circle, covariance.compute_cholesky(self.cov).mT)
        return self.mean[..., None, :] + self.radius_containing(mass)[..., None, None] * curve

    @operation
    def box_probability(self, lower: BoundLike, upper: BoundLike, num_points: int | None = None) -> Scalar:
        """Compute P(lower < x ≤ upper). The result is deterministic and differentiable.

        Args:
            lower: `(..., d)`; entries may be infinite.
            upper: `(..., d)`; entries may be infinite.
            num_points: The number of quasi-Monte Carlo points, rounded up to a power of two. The default grows with
                d, to 2¹⁸, for an error under 1e-4 up to d = 20, and by up to 8 times for an almost singular Σ.

        Returns:
            `(...)`.

        Raises:
            ValueError: If a bound is NaN, `upper` is below `lower`, or `num_points` is not a positive integer.
        """
        return box.box_probability(*self._center_box(lower, upper, num_points))

    @operation
    def log_box_probability(self, lower: BoundLike, upper: BoundLike, num_points: int | None = None) -> Scalar:
        """Compute log P(lower < x ≤ upper), with a small relative error and finite gradients far into the tails.

        Args:
            lower: `(..., d)`; entries may be infinite.
            upper: `(..., d)`; entries may be infinite.
            num_points: The number of quasi-Monte Carlo points, or None for the default.

        Returns:
            `(...)`.

        Raises:
            ValueError: As `box_probability` does.
        """
        return box.log_box_probability(*self._center_box(lower, upper, num_points))

    def _center_box(self, lower: Vector | None, upper: Vector, num_points: int | None) -> tuple[Any, ...]:
        self._check_points(upper, "upper")
        if lower is not None:
            broadcast_batch_shapes(lower=self._check_points(lower, "lower"), upper=upper.shape[:-1])
        if num_points is not None:
            check_count(num_points, "num_points")
        check_dense_size(self.dim)
        is_valid = require(upper >= (-jnp.inf if lower is None else lower), "upper", "is NaN or below the lower bound")
        below = None if lower is None else lower - self.mean
        return (
            covariance.factorize(self.cov).to_matrix(),
            below,
            set_nan_unless(is_valid, upper) - self.mean,
            num_points,
        )

    @operation
    def cdf(self, x: BoundLike, num_points: int | None = None) -> Scalar:
        """Compute the cumulative distribution function: `box_probability` from −inf to `x`.

        Args:
            x: `(..., d)`. An entry of inf leaves its coordinate unconstrained.
            num_points: As in `box_probability`.

        Returns:
            `(...)`.

        Raises:
            ValueError: If `x` is NaN, or `num_points` is not a positive integer.
        """
        return self.box_probability(None, self._check_bound(x), num_points)

    @operation
    def log_cdf(self, x: BoundLike, num_points: int | None = None) -> Scalar:
        """Compute the logarithm of `cdf`: `log_box_probability` from −inf to `x`.

        Args:
            x: `(..., d)`. An entry of inf leaves its coordinate unconstrained.
            num_points: As in `log_box_probability`.

        Returns:
            `(...)`.

        Raises:
            ValueError: As `cdf` does.
        """
        return self.log_box_probability(None, self._check_bound(x), num_points)

    def _check_bound(self, x: Vector) -> Vector:
        self._check_points(x, "x")
        require(~jnp.isnan(x), "x", "is NaN", "To leave a coordinate free, set it to inf.")
        return x

    # Maps, marginals and conditionals.

    @operation
    def affine(self, matrix: MapLike, offset: OffsetLike | None = None) -> Annotated[Self, ResultAxes("m")]:
        """Compute the distribution of A x + b, which is N(A μ + b, A Σ Aᵀ).

        Args:
            matrix: A, `(..., m, d)`.
            offset: b, `(..., m)` or a scalar, or None for zero.

        Returns:
            A `Gaussian` of dimension m: `Semidefinite` if m > d or Σ is semidefinite, and otherwise `Dense`.

        Raises:
            ValueError: If `matrix` or `offset` is not finite.
        """
        matrix, offset = validate_map(matrix, offset)
        check_vector(matrix, "matrix", self.dim)
        broadcast_batch_shapes(model=self.batch_shape, matrix=matrix.shape[:-2], offset=offset.shape[:-1])
        cov = covariance.transform(self.cov, matrix)
        return self.from_broadcast_leaves(linalg.matvec(matrix, self.mean) + offset, cov)

    @operation
    def marginal(self, indices: IndicesLike) -> Annotated[Self, ResultAxes("k")]:
        """Compute the distribution of `x[indices]`.

        Args:
            indices: k distinct integers, or a slice. They give the order of the result's coordinates.

        Returns:
            A `Gaussian` of dimension k, with the same structure. `Kronecker`, `BlockDiagonal` and user-defined
            structures give `Dense` or `Semidefinite`.

        Raises:
            ValueError: If `indices` is empty, or an index is repeated or out of range.
        """
        if indices.count == 0:
            raise ValueError("indices is empty. A marginal needs at least one coordinate.")
        return self.from_broadcast_leaves(indices.take_selected(self.mean), covariance.marginalize(self.cov, indices))

    @operation
    def condition(self, indices: IndicesLike, values: ValuesLike) -> Annotated[Self, ResultAxes("r")]:
        """Compute the distribution of the remaining coordinates given `x[indices] = values`.

        With a for `indices` and b for the rest, it is N(μ_b + Σ_ba Σ_aa⁻¹ (values − μ_a), Σ_bb − Σ_ba Σ_aa⁻¹ Σ_ab).

        Args:
            indices: k distinct integers, or a slice, with k < d.
            values: `(..., k)`, in the order of `indices`.

        Returns:
            A `Gaussian` over the d − k remaining coordinates in their original order, with the structure that
            `marginal` gives.

        Raises:
            ValueError: If an index is repeated or out of range, k = d, or `values` is not finite or is outside the
                support of a `Semidefinite` covariance.
        """
        self._check_remaining(indices)
        self._check_points(values, "values", indices.count)
        values, given = validate_finite(values, "values"), indices.take_selected(self.mean)
        if indices.count == 0:
            return self.from_broadcast_leaves(self.mean + values.sum(-1, keepdims=True), self.cov)
        values = validate_support(
            values,
            lambda: covariance.marginalize(self.cov, indices).squared_mahalanobis(values, given),
            "values",
            self.cov,
        )
        shift, cov = covariance.condition(self.cov, indices, values - given)
        return self.from_broadcast_leaves(indices.take_remaining(self.mean) + shift, cov)

    @operation
    def conditional(self, indices: IndicesLike) -> Annotated[Any, ResultAxes("r k")]:
        """Compute the regression of the remaining coordinates on `x[indices]`.

        `conditional(indices)(values)` equals `condition(indices, values)` for `values` in the support.

        Args:
            indices: k distinct integers, or a slice, with 0 < k < d.

        Returns:
            A `LinearGaussian` from k to d − k, whose noise is the covariance that `condition` gives.

        Raises:
            ValueError: If an index is repeated or out of range, or k is 0 or d.
        """
        self._check_remaining(indices)
        check_count(indices.count, "the number of indices")
        units, given = jnp.eye(indices.count, dtype=self.dtype), indices.take_selected(self.mean)
        shift, noise = covariance.condition(self.cov, indices, given)
        coefficients = linalg.map_columns(lambda unit: covariance.condition(self.cov, indices, unit)[0], units)
        coefficients = jnp.broadcast_to(coefficients, (*coefficients.shape[:-2], noise.dim, indices.count))
        return self._conditional_type.from_broadcast_leaves(
            coefficients, indices.take_remaining(self.mean) - shift, noise
        )

    @operation
    def condition_masked(self, x: PointLike, mask: MaskLike) -> Self:
        """Condition on the coordinates where `mask` is True, at a shape that does not depend on `mask`.

        Args:
            x: `(..., d)`. Unobserved entries are ignored, and may be NaN.
            mask: `(..., d)`, True where `x` is observed.

        Returns:
            A `Gaussian` of dimension d, in which each observed coordinate equals `x` with zero variance. It is
            `Diagonal` from `Diagonal` or `Isotropic`; `LowRank` and `BlockDiagonal` keep their class; any other
            structure gives `Semidefinite`.

        Raises:
            ValueError: If the observed values are not finite, or are outside the support of a `Semidefinite`
                covariance.
        """
        conditional, log_density = condition_with_log_prob(self, x, mask)
        return self.from_leaves(validate_support(conditional.mean, lambda: log_density, "x", self.cov), conditional.cov)

    @operation
    def impute(self, x: IncompleteLike, mask: MaskLike | None = None) -> Vector:
        """Replace the missing entries of `x` by their conditional mean given the observed ones.

        Args:
            x: `(..., d)`.
            mask: `(..., d)`, True where `x` is observed. By default, the entries that are not NaN.

        Returns:
            `(..., d)`.

        Raises:
            ValueError: As `condition_masked` does.
        """
        return self.condition_masked(x, ~jnp.isnan(x) if mask is None else mask).mean

    def _check_remaining(self, indices: Selection) -> None:
        if indices.count == self.dim:
            raise ValueError("indices lists every coordinate, so none is left. Use condition_masked or log_prob.")

    def retract(self, tangent: Tangent) -> Self:
        """Apply a step in local coordinates, for `fit` and `parameterize`.

        Args:
            tangent: The whitened step of the mean, `(..., d)`, and the tangent of the covariance.

        Returns:
            A `Gaussian` of the same structure.
        """
        return self.from_broadcast_leaves(self.mean + self.cov.unwhiten(tangent[0]), self.cov.retract(tangent[1]))

    def inverse_retract(self, other: Self) -> Tangent:
        """Compute the step in local coordinates that leads to `other`.

        Args:
            other: A `Gaussian` of the same structure.

        Returns:
            The `tangent` for which `retract(tangent)` is `other`.
        """
        return self.cov.whiten(other.mean - self.mean), self.cov.inverse_retract(other.cov)


def marginalize_masked(g: Gaussian, x: Vector, mask: Mask | None) -> tuple[Gaussian, Vector]:
    """The marginal where `mask` is True, and the validated `x`. Masked coordinates become N(0, 1), observed at 0."""
    g._check_points(x, "x")
    x = validate_points(x, mask, "x", g.dim)
    if mask is None:
        return g, x
    return g.from_leaves(jnp.where(mask, g.mean, 0), covariance.marginalize_masked(g.cov, mask)), x


def condition_with_log_prob(g: Gaussian, x: Vector, mask: Mask) -> tuple[Gaussian, Scalar]:
    """`condition_masked` and `log_prob`, from one factorisation.

    If `x[mask]` is outside the support, the log density is −inf and the conditional is finite but invalid.
    """
    g._check_points(x, "x")
    x = validate_points(x, mask, "x", g.dim)
    x, mean = propagate_nan(x, x), jnp.where(mask, g.mean, 0)
    shift, cov, marginal = covariance.condition_masked(g.cov, x - mean, mask)
    log_density = covariance.compute_log_density(marginal, x, mean, covariance.count_masked(mask, g.dtype))
    return g.from_broadcast_leaves(jnp.where(mask, x, g.mean + shift), cov), log_density


def compute_expected_log_prob(g: Gaussian, source: Gaussian) -> Scalar:
    """The mean of `g.log_prob(x)` for x drawn from `source`."""
    distance = g.cov.squared_mahalanobis(source.mean, g.mean) + covariance.compute_trace_ratio(g.cov, source.cov)
    return covariance.combine_log_density(distance, g.cov.log_det(), g.cov.rank())


def validate_map(matrix: Matrix, offset: Vector | None) -> tuple[Matrix, Vector]:
    """Validate the A and b of A x + b."""
    check_ndim(matrix, "matrix", "outputs, inputs", "For a single output, pass matrix[None].")
    if offset is None or offset.ndim == 0:
        offset = jnp.full(matrix.shape[-2], 0 if offset is None else offset, matrix.dtype)
    check_vector(offset, "offset", matrix.shape[-2])
    return validate_finite(matrix, "matrix"), validate_finite(offset, "offset")


def validate_support(x: Vector, get_distance: Callable[[], Scalar], name: str, cov: Covariance | None = None) -> Vector:
    """`x`, and NaN where the distance is infinite. With a `cov` that cannot be singular, nothing is computed."""
    if cov is not None and not covariance.is_semidefinite(cov):
        return x
    problem = "is off the support: it breaks an exact relation between coordinates"
    is_valid = require(~jnp.isinf(get_distance()), name, problem, "Leave out a redundant coordinate, or add noise.")
    return x + fill_where(~is_valid, jnp.nan, x.dtype)[..., None]


def _normalize_diagonal(matrix: Square) -> Square:
    entries = linalg.diagonal(matrix)
    scale = jnp.sqrt(jnp.where(entries == 0, 1, entries))
    scaled = matrix / scale[..., None] / scale[..., None, :]
    return jnp.where(jnp.eye(matrix.shape[-1], dtype=bool), propagate_nan(jnp.ones_like(scaled), scaled), scaled)


@operation
def _build_validated(mean: MeanLike, cov: Covariance | SquareLike) -> Gaussian:
    check_ndim(mean, "mean", "d", "For one variable, write gj.Gaussian([mean], [[variance]]).")
    cov = as_covariance(cov, "cov")
    check_vector(mean, "mean", cov.dim)
    broadcast_batch_shapes(mean=mean.shape[:-1], cov=cov.batch_shape)
    return Gaussian.from_broadcast_leaves(validate_finite(mean, "mean"), cov)
