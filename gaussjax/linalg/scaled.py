"""Distances and log-determinants under a scale for each coordinate. A scale of 0 takes no part in a determinant."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from gaussjax.core.custom_rules import apply_jvp
from gaussjax.core.shapes import Matrix, Scalar, Vector
from gaussjax.linalg.arrays import compute_residual, replace_zeros, safe_reciprocal, subtract_terms
from gaussjax.linalg.dispatch import Operation, tuning
from gaussjax.linalg.products import matvec
from gaussjax.linalg.sums import MapFn, squared_norm, sum_last_axis


def scaled_distance(scale: Vector, x: Vector, mean: Vector) -> Scalar:
    """|(x − mean) / scale|². Where the scale is 0 the term is 0, or overflows if x is not the mean."""
    return _scaled_distance(scale, x, mean)


def scaled_log_det(scale: Vector, log_unit: float) -> Scalar:
    """Σ log(unit · scale²)."""
    return sum_coordinate_terms(_compute_log_variance, scale, jnp.full(1, log_unit, scale.dtype))


def scaled_distance_plus_log_det(scale: Vector, x: Vector, mean: Vector, log_unit: float) -> Scalar:
    """Both, in one loop where each point has scales of its own."""
    return _distance_plus_log_det(scale, x, mean, jnp.full(1, log_unit, scale.dtype))


def sum_coordinate_terms(map_fn: MapFn, *vectors: Vector) -> Scalar:
    """`sum_last_axis` for vectors that include scales, which are usually fresh square roots."""
    return sum_last_axis(*vectors, map_fn=map_fn, materialize=True)


def compute_low_rank_distance(scale: Vector, loadings: Matrix, residual: Vector, factors: Vector) -> Scalar:
    """|(residual − loadings factors) / scale|² + |factors|²."""
    # Unless both sums are XLA's own, it cannot fuse the long one with the products, and stores the residual.
    penalty = squared_norm(factors) if residual.shape[-1] <= tuning.MAX_FUSED_SUM_LENGTH else jnp.sum(factors**2, -1)
    return scaled_distance(scale, residual, matvec(loadings, factors)) + penalty


def _compute_weight(scale: Array) -> Array:
    return jnp.where(scale == 0, jnp.finfo(scale.dtype).max, 1 / scale)


def _compute_weighted_square(weight: Array, x: Array, mean: Array) -> Array:
    return jnp.square(weight * compute_residual(x, mean))


def _compute_log_variance(scale: Array, log_unit: Array) -> Array:
    return jnp.where(scale == 0, 0, 2 * jnp.log(jnp.abs(replace_zeros(scale))) + log_unit)


def _compute_both_terms(scale: Array, x: Array, mean: Array, log_unit: Array) -> Array:
    return _compute_weighted_square(_compute_weight(scale), x, mean) + _compute_log_variance(scale, log_unit)


def _apply_distance_jvp(primals: tuple[Array, ...], tangents: Any) -> tuple[Scalar, Scalar]:
    (scale, x, mean), (d_scale, dx, d_mean) = primals, tangents
    z = compute_residual(x, mean) * safe_reciprocal(scale)
    change = subtract_terms(dx, [d_mean, None if d_scale is None else z * d_scale])
    return _scaled_distance(*primals), 2 * jnp.sum(z * safe_reciprocal(scale) * change, -1)


def _add_separately(scale: Vector, x: Vector, mean: Vector, log_unit: Vector) -> Scalar:
    return scaled_distance(scale, x, mean) + sum_last_axis(scale, log_unit, map_fn=_compute_log_variance)


def _add_in_fewest_loops(scale: Vector, *others: Vector) -> Scalar:
    if scale.shape == jnp.broadcast_shapes(scale.shape, *(vector.shape for vector in others)):
        return sum_coordinate_terms(_compute_both_terms, scale, *others)
    return _add_separately(scale, *others)


_scaled_distance = Operation(
    "scaled_distance",
    1,
    lambda scale, *others: sum_last_axis(_compute_weight(scale), *others, map_fn=_compute_weighted_square),
)
_scaled_distance.define_jvp(_apply_distance_jvp)
_distance_plus_log_det = Operation("scaled_distance_plus_log_det", 1, _add_in_fewest_loops)
_distance_plus_log_det.define_jvp(lambda p, t: (_distance_plus_log_det(*p), apply_jvp(_add_separately, p, t)[1]))
