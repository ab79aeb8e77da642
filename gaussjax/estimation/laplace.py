"""The Gaussian approximation of a density at its mode."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.annotations import Function, VectorLike
from gaussjax.core.checks import require, validate_finite
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.shapes import Scalar, Square, Vector, check_dense_size, check_ndim
from gaussjax.covariance import Precision
from gaussjax.distributions import Gaussian
from gaussjax.estimation.loop import Stopping, iterate, map_over_batch

LogDensity = Callable[[Vector], Scalar]
LogDensityLike = Annotated[
    LogDensity, Function(lambda arguments: jnp.empty(arguments["start"].shape[-1:], arguments["start"].dtype))
]

_MAX_NEWTON_DISTANCE = 0.05  # standard deviations; from here a full Newton step is safe, and rounding can hide its gain


@operation
def laplace(log_density: LogDensityLike, start: VectorLike, *, max_steps: int = 200) -> Gaussian:
    """The Gaussian at the mode of a density, whose `Precision` is the negative Hessian there.

    The mode is found by Newton's method. The result is differentiable in whatever `log_density` closes
    over. If the search does not end at a strict maximum, that is an error, or NaN when traced.

    Args:
        log_density: A function from one `(d,)` vector to a scalar. It need not be normalised.
        start: `(..., d)`, where the search begins.
        max_steps: The most Newton steps to take.

    Returns:
        A `Precision` Gaussian with the batch shape of `start`.

    Raises:
        ValueError: If `log_density` is not a finite scalar at `start`, or the search finds no strict maximum.

    Examples:
        >>> g = gj.laplace(lambda x: -jnp.sum((x - 5) ** 2) / 8, [0.0])
        >>> print(f"{g.mean[0]:.1f} {g.stddev[0]:.1f}")
        5.0 2.0
    """
    check_ndim(start, "start", "d", "For one variable, pass [start].")
    check_dense_size(start.shape[-1])
    stopping = Stopping.from_options(max_steps, None, False, start.dtype)
    output = jax.eval_shape(log_density, jax.ShapeDtypeStruct(start.shape[-1:], start.dtype))
    if output.shape != ():
        raise ValueError(f"log_density must return a scalar, but returns shape {output.shape}. Sum it.")

    def density(x: Vector) -> Scalar:
        return log_density(x).astype(x.dtype)

    def fit_one(start: Vector) -> tuple[Scalar, Vector, Square, Array]:
        def solve(_: object, x: Vector) -> tuple[Vector, Scalar]:
            return _maximize_newton(density, x, stopping)

        mode, is_maximum = lax.custom_root(jax.grad(density), start, solve, _solve_tangent, has_aux=True)
        return density(start), mode, -jax.hessian(density)(mode), is_maximum > 0

    initial_value, mode, curvature, is_maximum = map_over_batch(fit_one, start=(validate_finite(start, "start"), 1))
    curvature = (curvature + curvature.mT) / 2
    is_valid = require(jnp.isfinite(initial_value), "start", "has no finite log density", "Start inside the support.")
    is_valid &= require(
        is_maximum & ~jnp.isnan(linalg.cholesky(curvature)[..., 0, 0]),
        "start",
        "does not lead to a maximum of log_density: the search ended on a slope, a saddle or a flat direction",
        "Try another start, add a prior, or remove a redundant parameter.",
    )
    return set_nan_unless(is_valid, Gaussian.from_broadcast_leaves(mode, Precision(curvature)))


class _State(NamedTuple):
    position: Vector
    objective: Scalar
    direction: Vector
    distance: Scalar  # the length of `direction` in standard deviations


def _maximize_newton(density: LogDensity, start: Vector, stopping: Stopping) -> tuple[Vector, Scalar]:
    """The point reached, and 1 if it is a maximum."""

    def make_state(x: Vector) -> _State:
        value, gradient = jax.value_and_grad(density)(x)
        direction = _compute_ascent_direction(gradient, jax.hessian(density)(x))
        return _State(x, value, direction, jnp.sqrt(jnp.abs(jnp.sum(gradient * direction))))

    def step(state: _State) -> _State:
        def should_backtrack(step_size: Scalar) -> Array:
            gain = density(state.position + step_size * state.direction) - state.objective
            is_sufficient = (gain >= 1e-4 * step_size * state.distance**2) | (state.distance < _MAX_NEWTON_DISTANCE)
            return ~(is_sufficient & jnp.isfinite(gain)) & (step_size > 0)

        # Where the density is almost straight, Newton's step can be too long by any number of orders.
        step_size = varying.while_loop(should_backtrack, lambda step_size: step_size / 2, jnp.ones((), start.dtype))
        return make_state(state.position + step_size * state.direction)

    def has_converged(state: _State, stalled: Array) -> Array:
        return state.distance < jnp.where(stalled, _MAX_NEWTON_DISTANCE, stopping.tol)

    state, _, _, converged = iterate(step, make_state(start), has_converged, stopping)
    # On a slope that only levels off, the steps also shrink, but the density is no lower beyond the point.
    extrapolated = density(state.position + state.direction / jnp.where(state.distance == 0, 1, state.distance))
    is_plateau = (state.distance > 0) & (extrapolated > state.objective - 1e-3)
    return state.position + state.direction, (converged & ~is_plateau).astype(start.dtype)


def _compute_ascent_direction(gradient: Vector, hessian: Square) -> Vector:
    """Newton's direction, with each curvature made negative. Scaling first makes it independent of units."""
    scale = jnp.sqrt(jnp.abs(jnp.diag(hessian)))
    scale = jnp.where(scale == 0, 1, scale)
    values, axes = linalg.eigh(hessian / scale / scale[:, None])
    values = jnp.maximum(jnp.abs(values), jnp.finfo(values.dtype).eps)
    return linalg.matvec(axes, linalg.matvec(axes.T, gradient / scale) / values) / scale


def _solve_tangent(linear: Callable[[Vector], Vector], target: Vector) -> Vector:
    hessian = jax.jacfwd(linear)(jnp.zeros_like(target))
    lower = linalg.cholesky(-(hessian + hessian.T) / 2)
    return -linalg.solve(lower, linalg.solve(lower, target), transpose=True)
