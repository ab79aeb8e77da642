"""Botev's minimax exponential tilting: the proposal means that keep importance weights bounded in the tails."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.shapes import Vector
from gaussjax.distributions.box import interval
from gaussjax.distributions.box.ordering import OrderedBox

_MAX_STEPS = 64
_STEP_SIZE_COUNT = 16  # halvings in the line search; a singular correlation makes full steps overshoot
_TOLERANCE = 1e-2  # conditional standard deviations; any tilt is unbiased, so this affects only the variance


class _State(NamedTuple):
    mean: Vector
    residual: Vector
    multipliers: Vector
    variance: Vector
    is_active: Array
    step_count: Array


def solve_tilt(box: OrderedBox) -> tuple[Vector, Vector]:
    """The proposal mean of each variable and the multiplier of each row, both without a derivative.

    With correlation C and pivots D, the saddle point satisfies a = (C − D²) λ(a), where a is the untruncated mean of
    each row and D λ its standardized truncated mean. Damped Newton steps solve for a.
    """
    box = lax.stop_gradient(box)
    dim, scale = box.pivots.shape[-1], jnp.abs(box.pivots)
    eps = jnp.finfo(scale.dtype).eps
    is_pivot = jnp.arange(dim, dtype=jnp.int32) == box.leaders[..., None]
    root = jnp.where(is_pivot, box.pivots[..., None], box.factor)
    step_sizes = (0.5 ** np.arange(_STEP_SIZE_COUNT)).astype(scale.dtype).reshape(-1, *(1,) * scale.ndim)

    def multiply_coupling(multipliers: Vector) -> tuple[Vector, Vector]:
        """(C − D²) λ, and the point z whose rows are C λ."""
        point = linalg.einsum("...ik,...i->...k", root, multipliers)
        return linalg.einsum("...ik,...k->...i", root, point) - scale**2 * multipliers, point

    def take_step(state: _State) -> _State:
        weights = jnp.sqrt(1 - state.variance) / scale
        regularizer = linalg.diagonal_matrix(jnp.sqrt(jnp.maximum(state.variance, eps**2)))
        triangle = linalg.lq(jnp.concatenate([weights[..., None] * root, regularizer], -1))[0]
        solution = linalg.cholesky_solve(triangle, weights * state.residual)
        mean = state.mean + step_sizes * (multiply_coupling(weights * solution)[0] - state.residual)

        shift, variance, entropy = interval.compute_moments((box.lower - mean) / scale, (box.upper - mean) / scale)
        multipliers = shift / scale
        coupling, point = multiply_coupling(multipliers)
        residual, truncated_mean = mean - coupling, jnp.clip(mean + scale * shift, box.lower, box.upper)
        objective = jnp.sum(point**2 / 2 + entropy - truncated_mean * multipliers, -1, keepdims=True)
        objective = jnp.nan_to_num(objective, nan=jnp.inf)

        # The line search minimizes the convex dual objective, and the residual among steps that tie in it.
        minimum, rounding = objective.min(0), 4 * eps * jnp.abs(mean)
        is_minimal = objective <= minimum + 1e-2 + 100 * eps * jnp.abs(minimum)
        merit = jnp.where(is_minimal, jnp.sum(residual**2 + rounding**2, -1, keepdims=True), jnp.inf)
        best = lax.argmin(merit, 0, jnp.int32)[None]
        error = jnp.max((jnp.abs(residual) - rounding) / scale, -1, keepdims=True)
        *new, error = (jnp.take_along_axis(a, best, 0)[0] for a in (mean, residual, multipliers, variance, error))
        is_active = state.is_active & jnp.isfinite(error)
        mean, residual, multipliers, variance = (jnp.where(is_active, a, b) for a, b in zip(new, state, strict=False))
        return _State(mean, residual, multipliers, variance, is_active & (error > _TOLERANCE), state.step_count + 1)

    # The initial residual is zero, so the first iteration only evaluates the initial mean, which is inside the box.
    zeros = jnp.zeros_like(scale)
    initial = _State(jnp.clip(0, box.lower, box.upper), zeros, zeros, zeros + 1, zeros[..., :1] == 0, jnp.int32(0))
    final = varying.while_loop(lambda s: (s.step_count < _MAX_STEPS) & jnp.any(s.is_active), take_step, initial)
    return linalg.einsum("...ik,...i->...k", box.factor, final.multipliers), final.multipliers
