"""Genz's separation of variables: a pivoted factorization that makes each row a bound on one variable.

A row that is almost determined by the variables before it would make the integrand almost discontinuous. It becomes
a follower of the latest leader instead: its own variable is drawn unconstrained, before the leader's, and its bounds
are intersected with the leader's interval.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.shapes import Mask, Matrix, Square, Vector
from gaussjax.distributions.box import interval

_MAX_FOLLOWER_RATIO = 0.3  # conditional standard deviation / coefficient on the leader's variable


class OrderedBox(NamedTuple):
    """Rows and variables in sampling order, in which each leader comes directly after its followers."""

    factor: Square  # row i bounds factor[i] · z + pivots[i] z[leaders[i]]; factor[i, leaders[i]] is 0
    pivots: Vector
    lower: Vector
    upper: Vector
    leaders: Array
    rows: Array  # the original index of each row

    @property
    def is_follower(self) -> Mask:
        return self.leaders != jnp.arange(self.leaders.shape[-1], dtype=jnp.int32)


class _State(NamedTuple):
    residual: Matrix
    mean: Vector  # of each row, with the earlier leaders at their truncated means
    leader_step: Array
    max_stddev: Vector  # below which a row follows the latest leader
    leader_steps: Array  # for each row; −1 until it has a leader
    is_eliminated: Mask


def order_box(root: Matrix, lower: Vector, upper: Vector, *, is_tilted: bool) -> OrderedBox:
    """Factor unit rows in Genz and Bretz's order: the next leader is the row with the least conditional mass.

    With `is_tilted`, rows do not follow where an unconstrained draw would give the weights a large variance.
    """
    dim, tolerance = upper.shape[-1], interval.get_rank_tolerance(root)
    indices = jnp.arange(dim, dtype=jnp.int32)

    def eliminate_row(state: _State, step: Array) -> tuple[_State, tuple[Vector, Array]]:
        stddev = lax.stop_gradient(linalg.norm(state.residual))
        scale = jnp.maximum(stddev, tolerance)
        bounds = [lax.stop_gradient(bound) - state.mean for bound in (lower, upper)]
        is_pending = (state.leader_steps >= 0) & ~state.is_eliminated
        is_leader = ~jnp.any(is_pending, -1, keepdims=True)
        log_mass = jnp.nan_to_num(interval.compute_log_mass(bounds[0] / scale, bounds[1] / scale))
        priority = jnp.where(is_leader, log_mass, jnp.where(is_pending, -stddev, 1))
        index = lax.argmin(jnp.where(state.is_eliminated, 2, priority), priority.ndim - 1, jnp.int32)
        is_selected = indices == index[..., None]

        def select_entry(values: Vector) -> Vector:
            return jnp.sum(jnp.where(is_selected, values, 0), -1, keepdims=True)

        row = jnp.sum(jnp.where(is_selected[..., None], state.residual, 0), -2)
        has_variance = select_entry(stddev) > tolerance
        direction = jnp.where(has_variance, row / jnp.where(has_variance, linalg.norm(row)[..., None], 1), 0)
        column = jnp.where(state.is_eliminated, 0, jnp.sum(state.residual * direction[..., None, :], -1))
        residual = state.residual - column[..., None] * direction[..., None, :]

        coefficients, new_stddev = lax.stop_gradient((column, linalg.norm(residual)))
        start, stop = (select_entry(bound / scale) for bound in bounds)
        leader_mean = interval.compute_moments(start, stop)[0]
        max_stddev = _MAX_FOLLOWER_RATIO * jnp.abs(coefficients)
        if is_tilted:
            ends = coefficients * start, coefficients * stop
            gap = jnp.maximum(bounds[0] - jnp.maximum(*ends), jnp.minimum(*ends) - bounds[1])
            max_stddev = jnp.where(gap > new_stddev, 0, max_stddev / (1 + jnp.abs(leader_mean)))
        max_stddev = jnp.where(jnp.abs(coefficients) > tolerance, jnp.maximum(max_stddev, tolerance), -1)
        max_stddev = jnp.where(is_leader, max_stddev, state.max_stddev)
        leader_step = jnp.where(is_leader, step, state.leader_step)
        is_assigned = (state.leader_steps < 0) & (is_selected | (new_stddev <= max_stddev))
        new_state = _State(
            residual,
            state.mean + jnp.where(is_leader, coefficients * leader_mean, 0),
            leader_step,
            max_stddev,
            jnp.where(is_assigned, leader_step, state.leader_steps),
            state.is_eliminated | is_selected,
        )
        return new_state, (column, index)

    zeros, unassigned = jnp.zeros_like(upper), jnp.full(upper.shape, -1, jnp.int32)
    initial = _State(root, zeros, unassigned[..., :1], zeros, unassigned, unassigned > 0)
    final, outputs = varying.scan(eliminate_row, initial, indices)
    columns, rows = jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), outputs)

    # Each group occupies consecutive steps, leader first. Rotate it so that the leader is last.
    leader_steps = jnp.take_along_axis(final.leader_steps, rows, -1)
    leaders = jnp.sum(leader_steps[..., None, :] <= leader_steps[..., None], -1, dtype=jnp.int32) - 1
    steps = jnp.where(leaders == indices, leader_steps, indices + 1)
    rows = jnp.take_along_axis(rows, steps, -1)
    factor = jnp.take_along_axis(jnp.take_along_axis(columns, rows[..., None], -2), steps[..., None, :], -1)
    is_pivot = indices == leaders[..., None]
    pivots = jnp.sum(jnp.where(is_pivot, factor, 0), -1)
    lower, upper = (jnp.take_along_axis(bound, rows, -1) for bound in (lower, upper))
    pivots = jnp.where(pivots == 0, tolerance, pivots)
    return OrderedBox(jnp.where(is_pivot, 0, factor), pivots, lower, upper, leaders, rows)
