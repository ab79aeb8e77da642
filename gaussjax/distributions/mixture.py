"""A weighted mixture of Gaussians."""

import math
from typing import Annotated, Self

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax import covariance, linalg
from gaussjax.core import varying
from gaussjax.core.annotations import (
    BoundLike,
    IncompleteLike,
    IndicesLike,
    Key,
    MapLike,
    MaskLike,
    OffsetLike,
    PointLike,
    PositiveLike,
    ResultAxes,
    ValuesLike,
)
from gaussjax.core.checks import require, validate_non_negative, validate_points
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import propagate_nan, set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import pad_batch
from gaussjax.core.shapes import (
    Mask,
    Matrix,
    Scalar,
    Shape,
    Square,
    Vector,
    broadcast_batch_shapes,
    check_dense_size,
    check_vector,
)
from gaussjax.covariance import Tangent
from gaussjax.distributions.base import Distribution, check_type, normalize_shape
from gaussjax.distributions.gaussian import Gaussian, condition_with_log_prob, validate_map, validate_support

ZERO_WEIGHT_LOGIT = -1e30  # the logit of a zero weight: finite, so that an optimiser can add to it
_SMALLEST_LOG_WEIGHT = -750.0  # its exponential is 0 in float64


class Mixture(Distribution):
    """A mixture of k Gaussians, p(x) = ∑ⱼ wⱼ N(x; μⱼ, Σⱼ), or a batch of mixtures.

    Args:
        weights: w, `(..., k)`, non-negative. They are normalised to sum to 1.
        components: A `Gaussian` whose last batch axis has size k. A covariance of size 1 on that axis is tied.

    Raises:
        ValueError: If `components` is not a `Gaussian` with a batch axis of size k, or `weights` is negative, not
            finite or all zero.

    Examples:
        >>> mixture = gj.Mixture([1.0, 3.0], gj.Gaussian([[0.0], [4.0]], gj.Diagonal([1.0])))
        >>> print(f"{mixture.mean[0]:.2f} {mixture.variance[0]:.2f}")
        3.00 4.00
    """

    _children = ("logits", "components")
    _event_ndim = 1
    logits: Array
    components: Gaussian

    @align_labels
    def __init__(self, weights: PositiveLike, components: Gaussian) -> None:
        built = _build_validated(weights, components)
        self._store(built.logits, built.components)

    @classmethod
    def from_broadcast_leaves(cls, logits: Array, components: Gaussian) -> Self:
        """Build an instance from unnormalised log weights with no validation, broadcasting them to the batch shape."""
        batch = jnp.broadcast_shapes(logits.shape, components.batch_shape)
        return cls.from_leaves(
            jnp.broadcast_to(jnp.maximum(logits, ZERO_WEIGHT_LOGIT), batch), pad_batch(components, len(batch))
        )

    def _summarize(self) -> str:
        count = self.logits.shape[-1]
        tied = ", tied" if self.components.cov.batch_shape[-1] < count else ""
        return f"{count} components{tied}, {self.components._summarize()}"

    def _get_location_and_scale(self) -> tuple[Array, Array]:
        return self.components.mean, self.components.stddev

    @property
    def dim(self) -> int:
        """The number of coordinates, d."""
        return self.components.dim

    @property
    def num_parameters(self) -> int:
        """The number of free parameters of one batch element. A tied covariance counts once."""
        count = self.logits.shape[-1]
        axes = self._batch_ndim
        covariances = jax.tree.map(lambda leaf: jnp.empty(leaf.shape[axes:], leaf.dtype), self.components.cov)
        return count - 1 + count * self.dim + covariances.num_parameters

    @property
    @operation
    def weights(self) -> Array:
        """The component weights, `(..., k)`, which sum to 1."""
        return jax.nn.softmax(self.logits)

    @property
    @operation
    def mean(self) -> Vector:
        """The mean μ = ∑ⱼ wⱼ μⱼ, `(..., d)`."""
        return self._average_components(self.components.mean)

    @property
    @operation
    def variance(self) -> Vector:
        """The diagonal of `covariance_matrix`, `(..., d)`."""
        return self._average_components(self.components.cov.diagonal() + self._center_components() ** 2)

    @property
    @operation
    def covariance_matrix(self) -> Square:
        """The covariance ∑ⱼ wⱼ (Σⱼ + (μⱼ − μ)(μⱼ − μ)ᵀ), `(..., d, d)`."""
        return linalg.gram(self._compute_root())

    @operation
    def collapse(self) -> Gaussian:
        """Compute the Gaussian with the same mean and covariance (moment matching).

        Returns:
            A `Gaussian` of dimension d: `Semidefinite` if the components are, and otherwise `Dense`.
        """
        cov = covariance.triangularize(self._compute_root(), self.components.cov)
        return Gaussian.from_broadcast_leaves(self.mean, cov)

    @operation
    def log_prob(self, x: PointLike, mask: MaskLike | None = None) -> Scalar:
        """Compute the log density, log ∑ⱼ wⱼ N(x; μⱼ, Σⱼ).

        Args:
            x: `(..., d)`.
            mask: `(..., d)`, True where `x` is observed. The other coordinates are marginalised out, and may be NaN.

        Returns:
            `(...)`, −inf outside the support of every component.

        Raises:
            ValueError: If an observed value is not finite.
        """
        return linalg.log_sum_exp(self._compute_log_joint(x, mask))

    @operation
    def responsibilities(self, x: PointLike, mask: MaskLike | None = None) -> Array:
        """Compute the posterior probability of each component, wⱼ N(x; μⱼ, Σⱼ) / p(x).

        Args:
            x: `(..., d)`.
            mask: `(..., d)`, True where `x` is observed.

        Returns:
            `(..., k)`, summing to 1 over the last axis.

        Raises:
            ValueError: If the observed values are not finite, or are outside the support of every component.
        """
        return jnp.exp(self._normalize_log_joint(self._compute_log_joint(x, mask), "x"))

    @operation
    def sample(self, key: Key, shape: Shape = ()) -> Vector:
        """Draw samples. They are differentiable in the components, but not in the weights.

        Args:
            key: A JAX random key.
            shape: The sample shape.

        Returns:
            `(*shape, *batch_shape, d)`.
        """
        choice_key, draw_key = jax.random.split(key)
        shape = normalize_shape(shape) + self.batch_shape
        choice = linalg.draw(jax.random.uniform, choice_key, (*shape, 1), self.dtype)
        # All components share z, since each sample selects only one of them.
        z, weights = covariance.sample_normals(self.components.cov, draw_key, shape), self.weights
        starts = jnp.where(weights > 0, jnp.cumsum(weights, -1) - weights, 2)

        def select_component(k: Array, accumulated: Vector) -> Vector:
            component = self._get_component(k)
            return jnp.where(
                choice >= starts[..., k, None],
                component.mean + covariance.transform_normals(component.cov, z),
                accumulated,
            )

        draws = varying.fori_loop(0, self.logits.shape[-1], select_component, jnp.zeros((*shape, self.dim), self.dtype))
        return propagate_nan(draws, self.logits.sum(-1, keepdims=True))

    @operation
    def cdf(self, x: BoundLike, num_points: int | None = None) -> Scalar:
        """Compute the cumulative distribution function: the weighted sum of each component's `Gaussian.cdf`.

        Args:
            x: `(..., d)`. An entry of inf leaves its coordinate unconstrained.
            num_points: As in `Gaussian.box_probability`.

        Returns:
            `(...)`.

        Raises:
            ValueError: If `x` is NaN, or `num_points` is not a positive integer.
        """
        self._check_points(x, "x")
        return jnp.sum(self.weights * self.components.cdf(x[..., None, :], num_points), -1)

    @operation
    def log_cdf(self, x: BoundLike, num_points: int | None = None) -> Scalar:
        """Compute the logarithm of `cdf` from each component's `Gaussian.log_cdf`, which is accurate in the tails.

        Args:
            x: `(..., d)`. An entry of inf leaves its coordinate unconstrained.
            num_points: As in `Gaussian.log_box_probability`.

        Returns:
            `(...)`.

        Raises:
            ValueError: As `cdf` does.
        """
        self._check_points(x, "x")
        log_cdfs = self.components.log_cdf(x[..., None, :], num_points)
        return linalg.log_sum_exp(
            jnp.where(self.logits <= ZERO_WEIGHT_LOGIT, -jnp.inf, self._normalize_logits() + log_cdfs)
        )

    @operation
    def affine(self, matrix: MapLike, offset: OffsetLike | None = None) -> Annotated[Self, ResultAxes("m")]:
        """Compute the distribution of A x + b.

        Args:
            matrix: A, `(..., m, d)`.
            offset: b, `(..., m)` or a scalar, or None for zero.

        Returns:
            A `Mixture` of dimension m with the same weights, and components from `Gaussian.affine`.

        Raises:
            ValueError: If `matrix` or `offset` is not finite.
        """
        matrix, offset = validate_map(matrix, offset)
        return self.from_broadcast_leaves(
            self.logits, self.components.affine(matrix[..., None, :, :], offset[..., None, :])
        )

    @operation
    def marginal(self, indices: IndicesLike) -> Annotated[Self, ResultAxes("k")]:
        """Compute the distribution of `x[indices]`.

        Args:
            indices: Distinct integers, or a slice. They give the order of the result's coordinates.

        Returns:
            A `Mixture` with the same weights, and components from `Gaussian.marginal`.

        Raises:
            ValueError: If `indices` is empty, or an index is repeated or out of range.
        """
        return self.from_broadcast_leaves(self.logits, self.components.marginal(indices))

    @operation
    def condition(self, indices: IndicesLike, values: ValuesLike) -> Annotated[Self, ResultAxes("r")]:
        """Compute the distribution of the remaining coordinates given `x[indices] = values` (mixture regression).

        Args:
            indices: m distinct integers, or a slice, with m < d.
            values: `(..., m)`, in the order of `indices`.

        Returns:
            A `Mixture` of dimension d − m. Its weights are the responsibilities of `values`, and its components are
            from `Gaussian.condition`.

        Raises:
            ValueError: If an index is repeated or out of range, m = d, or `values` is not finite or is outside the
                support of every component.
        """
        self._check_points(values, "values", indices.count)
        component_values = values[..., None, :]
        if indices.count == 0:
            return self.from_broadcast_leaves(self.logits, self.components.condition(indices, component_values))
        given = self.marginal(indices)
        logits = self._normalize_log_joint(given._compute_log_joint(values, None, "values"), "values")
        # A component whose support excludes `values` has weight 0, and is conditioned on its own mean instead.
        component_values = jnp.where(jnp.isinf(logits)[..., None], given.components.mean, component_values)
        return self.from_broadcast_leaves(logits, self.components.condition(indices, component_values))

    @operation
    def condition_masked(self, x: PointLike, mask: MaskLike) -> Self:
        """Condition on the coordinates where `mask` is True, at a shape that does not depend on `mask`.

        Args:
            x: `(..., d)`. Unobserved entries are ignored, and may be NaN.
            mask: `(..., d)`, True where `x` is observed.

        Returns:
            A `Mixture` of dimension d. Its weights are `responsibilities(x, mask)`, and its components are from
            `Gaussian.condition_masked`.

        Raises:
            ValueError: As `responsibilities` does.
        """
        logits = self._normalize_log_joint(self._compute_log_joint(x, mask), "x")
        # A component whose support excludes `x` has weight 0, and is conditioned on its own mean instead.
        component_x = jnp.where(jnp.isinf(logits)[..., None], self.components.mean, x[..., None, :])
        return self.from_broadcast_leaves(logits, self.components.condition_masked(component_x, mask[..., None, :]))

    @operation
    def impute(self, x: IncompleteLike, mask: MaskLike | None = None) -> Vector:
        """Replace the missing entries of `x` by their conditional mean given the observed ones.

        Args:
            x: `(..., d)`.
            mask: `(..., d)`, True where `x` is observed. By default, the entries that are not NaN.

        Returns:
            `(..., d)`.

        Raises:
            ValueError: As `responsibilities` does.
        """
        mask = ~jnp.isnan(x) if mask is None else mask
        batch, log_weights = self._check_points(x, "x"), self._normalize_logits()
        x = validate_points(x, mask, "x", self.dim)

        def add_component(k: Array, sums: tuple[Array, Array, Vector]) -> tuple[Array, Array, Vector]:
            """An online softmax: the sums are relative to the running maximum, so each component is factored once."""
            peak, total, weighted = sums
            given, log_density = condition_with_log_prob(self._get_component(k), x, mask)
            log_weight = linalg.map_elementwise(jnp.add, log_weights[..., k], log_density)
            new_peak = jnp.maximum(peak, jax.lax.stop_gradient(log_weight))
            decay, weight = (linalg.map_elementwise(jnp.exp, v - new_peak)[..., None] for v in (peak, log_weight))
            return new_peak, decay * total + weight, decay * weighted + weight * jnp.where(weight == 0, 0, given.mean)

        zeros = jnp.zeros_like(x, shape=(*jnp.broadcast_shapes(batch, mask.shape[:-1]), self.dim))
        start = zeros[..., 0] + jnp.finfo(self.dtype).min, zeros[..., :1], zeros
        _, total, weighted = varying.fori_loop(0, self.logits.shape[-1], add_component, start)
        mean = validate_support(weighted / total, lambda: 1 / total[..., 0], "x")
        return jnp.where(mask, propagate_nan(x, mean), mean)

    def _compute_log_joint(self, x: Vector, mask: Mask | None, name: str = "x") -> Array:
        """`(..., k)`: log p(x, component)."""
        batch = self._check_points(x, name)
        x = validate_points(x, mask, name, self.dim)
        size = math.prod(batch) * self.dim * (1 if mask is None else self.dim)
        log_densities = linalg.map_components(
            Gaussian.log_prob, self.components, self._batch_ndim, x, mask, working_size=size
        )
        return self._normalize_logits() + log_densities

    def _normalize_logits(self) -> Array:
        return self.logits - linalg.log_sum_exp(self.logits)[..., None]

    @staticmethod
    def _normalize_log_joint(log_joint: Array, name: str) -> Array:
        total = linalg.log_sum_exp(log_joint)
        return validate_support(log_joint, lambda: total, name) - total[..., None]

    def _get_component(self, k: Array) -> Gaussian:
        return linalg.get_component(self.components, k, self._batch_ndim)

    def _average_components(self, per_component: Array) -> Vector:
        return linalg.sum_last_axis(self.weights[..., None, :], per_component.mT, map_fn=jnp.multiply)

    def _center_components(self) -> Array:
        return self.components.mean - self.mean[..., None, :]

    def _compute_root(self) -> Matrix:
        """A root of the mixture's covariance: the weighted component roots and centered means, concatenated."""
        check_dense_size(self.dim)
        blocks = linalg.concatenate(
            [covariance.factorize(self.components.cov).to_matrix(), self._center_components()[..., None]], -1
        )
        blocks = jnp.moveaxis(jnp.exp(self._normalize_logits() / 2)[..., None, None] * blocks, -3, -2)
        return blocks.reshape(*blocks.shape[:-2], blocks.shape[-2] * blocks.shape[-1])

    def retract(self, tangent: Tangent) -> Self:
        """Apply a step in local coordinates, for `fit` and `parameterize`.

        Args:
            tangent: The step of the log odds against the last component, `(..., k − 1)`, and the tangent of
                `components`.

        Returns:
            A `Mixture` of the same structure.
        """
        log_odds = jnp.pad(tangent[0], [(0, 0)] * (tangent[0].ndim - 1) + [(0, 1)])  # against the last component
        return self.from_broadcast_leaves(self._clip_log_weights() + log_odds, self.components.retract(tangent[1]))

    def inverse_retract(self, other: Self) -> Tangent:
        """Compute the step in local coordinates that leads to `other`.

        Args:
            other: A `Mixture` of the same structure.

        Returns:
            The `tangent` for which `retract(tangent)` is `other`.
        """
        change = other._clip_log_weights() - self._clip_log_weights()
        return change[..., :-1] - change[..., -1:], self.components.inverse_retract(other.components)

    def _clip_log_weights(self) -> Array:
        return jnp.maximum(self._normalize_logits(), _SMALLEST_LOG_WEIGHT)


def compute_logits(weights: Array) -> Array:
    """Finite logits; a zero weight has gradient 0."""
    return jnp.where(weights == 0, ZERO_WEIGHT_LOGIT, jnp.log(jnp.where(weights == 0, 1, weights)))


@operation
def _build_validated(weights: PositiveLike, components: Gaussian) -> Mixture:
    check_type(components, Gaussian, "components")
    if not components.batch_shape:
        raise ValueError("components must have a batch axis of k components: give its mean the shape (k, d).")
    check_vector(weights, "weights", components.batch_shape[-1])
    broadcast_batch_shapes(weights=weights.shape[:-1], components=components.batch_shape[:-1])
    weights = validate_non_negative(weights, "weights")
    is_valid = require(linalg.sum_last_axis(weights) != 0, "weights", "are all zero", "At least one must be positive.")
    return Mixture.from_broadcast_leaves(set_nan_unless(is_valid, compute_logits(weights)), components)
