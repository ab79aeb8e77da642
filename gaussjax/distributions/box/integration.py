"""Quasi-Monte Carlo integration over an ordered box: each variable is drawn inside its interval given those before."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.shapes import Scalar, Vector
from gaussjax.distributions.box import interval, sobol
from gaussjax.distributions.box.ordering import OrderedBox

Interval = tuple[Array, Array]

_MIN_REGULAR_PIVOT = 0.15  # conditional standard deviation of a unit row


def integrate_density(box: OrderedBox, num_points: int, singular_num_points: int, *, has_lower: bool) -> Scalar:
    """The probability of `box`, from `singular_num_points` where it is almost singular. It has no derivative."""
    is_singular = jnp.any(box.is_follower | (jnp.abs(box.pivots) < _MIN_REGULAR_PIVOT), -1)
    if singular_num_points == num_points:  # one loop is enough for the whole batch
        is_singular = jnp.any(box.is_follower)

    def average_weights(point_count: int, has_followers: bool, is_needed: Array) -> Scalar:
        tile_count, get_tile = sobol.make_tiles(box.upper, point_count)

        def add_tile(index: Array, state: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
            total, compensation = state  # Kahan summation, for batches that need thousands of tiles
            term = _compute_weights(box, get_tile(index), has_lower, has_followers).mean(-1) + compensation
            return total + term, term - (total + term - total)

        # An unused loop has no iterations. Under `vmap`, `lax.cond` would always run both.
        stop, zeros = jnp.any(is_needed).astype(jnp.int32) * tile_count, jnp.zeros_like(box.upper[..., 0])
        return varying.fori_loop(jnp.int32(0), stop, add_tile, (zeros, zeros))[0] / tile_count

    singular = average_weights(singular_num_points, True, is_singular)
    return jnp.where(is_singular, singular, average_weights(num_points, False, ~is_singular))


def integrate_log_density(box: OrderedBox, tilt: Vector, num_points: int) -> Scalar:
    """The log probability of `box`, by importance sampling with proposal means `tilt`."""
    tile_count, get_tile = sobol.make_tiles(box.upper, num_points)

    @jax.checkpoint
    def average_tile(_: None, index: Array) -> tuple[None, Scalar]:
        log_weights = _compute_log_weights(box, tilt, get_tile(index))
        return None, jax.nn.logsumexp(log_weights, -1) - math.log(log_weights.shape[-1])

    averages = varying.scan(average_tile, None, jnp.arange(tile_count, dtype=jnp.int32))[1]
    return jax.nn.logsumexp(averages, 0) - math.log(tile_count)


def _compute_row_mean(box: OrderedBox, index: Array | int, draws: Array) -> Array:
    return linalg.einsum("...k,k...n->...n", box.factor[..., index, :], draws)


def _intersect_row(box: OrderedBox, index: Array | int, mean: Array, previous: Interval) -> Interval:
    """The leader's interval under the bounds of row `index` and of the earlier rows of its group."""
    pivot = box.pivots[..., index, None]
    lower, upper = box.lower[..., index, None], box.upper[..., index, None]
    lower, upper = ((jnp.where(pivot < 0, *pair) - mean) / pivot for pair in ((upper, lower), (lower, upper)))
    return jnp.maximum(lower, previous[0]), jnp.minimum(upper, previous[1])


def _select_interval(condition: Array, bounds: Interval) -> Interval:
    """`bounds` where `condition` holds, and the real line elsewhere."""
    return jnp.where(condition, bounds[0], -jnp.inf), jnp.where(condition, bounds[1], jnp.inf)


def _initialize_state(box: OrderedBox, points: Array) -> tuple[Array, Array, Interval]:
    """Zero weights and draws, and the real line as the interval."""
    zeros = jnp.zeros_like(box.pivots[..., :1] * points[0])
    return zeros, jnp.broadcast_to(zeros, (len(points), *zeros.shape)), (zeros - jnp.inf, zeros + jnp.inf)


def _compute_masses(lower: Array | None, upper: Array) -> tuple[Array | float, Array, Array | float]:
    """The mass below an interval and in it, after a reflection (sign −1) that prevents cancellation."""
    if lower is None:
        return 0.0, interval.compute_cdf(upper), 1.0
    is_reflected = lower > 0
    below = interval.compute_cdf(jnp.where(is_reflected, -upper, lower))
    inside = jnp.maximum(interval.compute_cdf(jnp.where(is_reflected, -lower, upper)) - below, 0)
    return below, inside, jnp.where(is_reflected, -1, 1)


def _compute_weights(box: OrderedBox, points: Array, has_lower: bool, has_followers: bool) -> Array:
    """The product of the conditional masses at each point."""
    info, last, is_follower = jnp.finfo(points.dtype), len(points) - 1, box.is_follower

    def draw_variable(index: Array | int, lower: Array | None, upper: Array) -> tuple[Array, Array]:
        below, inside, sign = _compute_masses(lower, upper)
        level = below + inside * jnp.where(sign < 0, 1 - points[index], points[index])
        return sign * ndtri(jnp.clip(level, info.tiny**0.75, 1 - info.eps)), inside

    def process_leader(index: Array | int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        weights, draws = state
        mean, pivot = _compute_row_mean(box, index, draws), box.pivots[..., index, None]
        lower = (box.lower[..., index, None] - mean) / pivot if has_lower else None
        draw, mass = draw_variable(index, lower, (box.upper[..., index, None] - mean) / pivot)
        return weights * mass, draws.at[index].set(draw)

    def process_row(index: Array | int, state: tuple[Array, Array, Interval]) -> tuple[Array, Array, Interval]:
        weights, draws, previous = state
        mean, is_free = _compute_row_mean(box, index, draws), is_follower[..., index, None]
        draw, mass = draw_variable(index, *_select_interval(~is_free, _intersect_row(box, index, mean, previous)))
        bounds = _intersect_row(box, index, mean + box.factor[..., index, index, None] * draw, previous)
        return weights * mass, draws.at[index].set(draw), _select_interval(is_free, bounds)

    # The last row is outside the loop, so that its unused draw is eliminated.
    zeros, draws, bounds = _initialize_state(box, points)
    if has_followers:
        return process_row(last, varying.fori_loop(0, last, process_row, (zeros + 1, draws, bounds)))[0]
    return process_leader(last, varying.fori_loop(0, last, process_leader, (zeros + 1, draws)))[0]


def _compute_log_weights(box: OrderedBox, tilt: Vector, points: Array) -> Array:
    """The log importance weight of each point."""
    is_follower = box.is_follower

    def process_row(index: Array, state: tuple[Array, Array, Interval]) -> tuple[Array, Array, Interval]:
        log_weights, draws, previous = state
        mean, is_free, shift = (
            _compute_row_mean(box, index, draws),
            is_follower[..., index, None],
            tilt[..., index, None],
        )
        lower, upper = _select_interval(~is_free, _intersect_row(box, index, mean, previous))
        offset, log_mass = interval.compute_quantile(lower - shift, upper - shift, points[index])
        draw = shift + offset
        bounds = _intersect_row(box, index, mean + box.factor[..., index, index, None] * draw, previous)
        log_weights += log_mass - shift * (offset + shift / 2)
        return log_weights, draws.at[index].set(draw), _select_interval(is_free, bounds)

    return varying.fori_loop(0, len(points), process_row, _initialize_state(box, points))[0]
