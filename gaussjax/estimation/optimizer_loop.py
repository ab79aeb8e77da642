"""Running any optax optimiser in coordinates that follow the iterate."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from gaussjax.core.shapes import Scalar, Vector
from gaussjax.estimation.curvature import find_descent_step
from gaussjax.estimation.loop import Stopping, iterate

_RECENTERING_INTERVAL = 10  # line-search steps between recenterings
_MAX_LOCAL_DISTANCE = 0.5  # standard deviations; nearer its center than this, L-BFGS keeps its memory


class Problem(NamedTuple):
    """An objective summed over `row_count`, as a loss on flat steps from a center."""

    objective: Callable[..., Scalar]
    row_count: Scalar
    origin: Vector
    unravel: Callable[[Vector], Any]
    resolution: Scalar  # the spacing of representable means, in standard deviations
    is_unimodal: bool  # whether the maximum is known to be the only stationary point
    rescale: Callable[[Any, Vector], Any] | None = None  # adapts a center's coordinates to the Hessian's diagonal

    def get_model(self, center: Any, vector: Vector) -> Any:
        return center.retract(self.unravel(vector.astype(self.origin.dtype)))

    def compute_loss(self, vector: Vector, center: Any, step: Array | None = None) -> Scalar:
        return -self.objective(self.get_model(center, vector), step) / self.row_count


class _State(NamedTuple):
    center: Any
    position: Vector
    optimizer_state: Any
    objective: Scalar
    gradient: Vector
    step_count: Array  # steps since the optimiser started
    scale: Scalar  # of the loss that a line search sees


def maximize(
    problem: Problem, init: Any, optimizer: optax.GradientTransformation, stopping: Stopping, is_stochastic: bool
) -> tuple[Any, Array, Array, Array]:
    """The model reached, the history, the step count and whether it converged."""
    optimizer, initial_state = _initialize_optimizer(optimizer, problem.origin)
    has_line_search = not is_stochastic and _has_line_search(initial_state)

    def make_state(center: Any, position: Vector, optimizer_state: Any, step_count: Array, scale: Scalar) -> _State:
        """A line search moves away from its center; any other optimiser takes the center along."""
        point = position if has_line_search else problem.origin
        loss, gradient = jax.value_and_grad(problem.compute_loss)(point, center, step_count if is_stochastic else None)
        scale = jnp.where(step_count == 0, 1 / jnp.maximum(_compute_norm(gradient), 1), scale)
        return _State(center, position, optimizer_state, -problem.row_count * loss, gradient, step_count, scale)

    def search_step(state: _State) -> _State:
        update, optimizer_state = optimizer.update(
            state.scale * state.gradient,
            state.optimizer_state,
            state.position,
            value=-state.scale * state.objective / problem.row_count,
            grad=state.scale * state.gradient,
            value_fn=lambda vector: state.scale * problem.compute_loss(vector, state.center),
        )
        has_stalled = ~jnp.isfinite(update).all() | jnp.all(update == 0)
        position = jnp.where(has_stalled, state.position, state.position + update)
        restart = has_stalled | (
            (state.step_count + 1 >= _RECENTERING_INTERVAL)
            & ((jnp.abs(position).max() > _MAX_LOCAL_DISTANCE) | (state.scale < 1))
        )
        restarted = (
            problem.get_model(state.center, position),
            problem.origin,
            initial_state,
            jnp.zeros_like(state.step_count),
        )
        center, position, optimizer_state, step_count = optax.tree.where(
            restart, restarted, (state.center, position, optimizer_state, state.step_count + 1)
        )
        return make_state(center, position, optimizer_state, step_count, state.scale)

    def follow_step(state: _State) -> _State:
        # Far from the data the gradient is huge, and would dominate an optimiser's running averages.
        limit = 3 + math.sqrt(problem.origin.size)
        gradient = state.gradient * (limit / jnp.maximum(_compute_norm(state.gradient), limit))
        update, optimizer_state = optimizer.update(
            gradient,
            state.optimizer_state,
            state.position,
            value=-state.objective / problem.row_count,
            grad=gradient,
            value_fn=lambda vector: problem.compute_loss(
                vector - state.position, state.center, state.step_count if is_stochastic else None
            ),
        )
        return make_state(
            problem.get_model(state.center, update),
            state.position + update,
            optimizer_state,
            state.step_count + 1,
            state.scale,
        )

    def step(state: _State) -> _State:
        # With float64 enabled, optax widens some of a float32 state.
        new = optax.tree.cast_like((search_step if has_line_search else follow_step)(state), state)
        is_finite = jnp.isfinite(new.objective) & jnp.isfinite(new.gradient).all()
        retry = (
            state._replace(optimizer_state=initial_state, scale=state.scale / 16)
            if has_line_search
            else state._replace(step_count=new.step_count)
        )
        return optax.tree.where(is_finite, new, retry)

    def get_model(state: _State) -> Any:
        return problem.get_model(state.center, state.position) if has_line_search else state.center

    def estimate_rounding_error(state: _State) -> Scalar:
        """Of the loss, whose terms are of order 1 for each column even where their sum cancels."""
        return 8 * jnp.finfo(init.dtype).eps * jnp.maximum(jnp.abs(state.objective / problem.row_count), init.dim)

    def get_gradient_limit(state: _State, stalled: Array) -> Scalar:
        precision_limit = jnp.sqrt(estimate_rounding_error(state)) + problem.resolution
        return jnp.where(stalled, jnp.maximum(stopping.tol, precision_limit), stopping.tol)

    def has_converged(state: _State, stalled: Array) -> Array:
        # Far from its center, a line search's gradient is in another model's standard deviations.
        is_local = jnp.abs(state.position).max() <= _MAX_LOCAL_DISTANCE if has_line_search else True
        is_stationary = is_local & (_compute_norm(state.gradient) < get_gradient_limit(state, stalled))
        # Coordinates that adapt are tested again in `escape`.
        return (not is_stochastic) & (is_stationary | (stalled & (problem.rescale is not None)))

    def find_step(state: _State, enabled: Array) -> tuple[Vector, Array, Vector]:
        loss = functools.partial(problem.compute_loss, center=get_model(state))
        return find_descent_step(loss, problem.origin, estimate_rounding_error(state), enabled)

    def escape(state: _State, enabled: Array, stalled: Array) -> tuple[_State, Array]:
        vector, found, curvatures = find_step(state, enabled)
        center = problem.get_model(get_model(state), vector)
        if problem.rescale is not None:
            center = problem.rescale(center, jnp.where(found, 1, curvatures))
        escaped = make_state(center, problem.origin, initial_state, jnp.int32(0), state.scale)
        if problem.rescale is not None:
            found |= enabled & ~(_compute_norm(escaped.gradient) < get_gradient_limit(state, stalled))
        return optax.tree.cast_like(escaped, state), found

    # A step makes the root of a `Semidefinite` square, and a loop's state must keep its shapes.
    stepped = jax.eval_shape(problem.get_model, init, problem.origin)
    if [leaf.shape for leaf in jax.tree.leaves(stepped)] != [leaf.shape for leaf in jax.tree.leaves(init)]:
        init = problem.get_model(init, problem.origin)
    start = make_state(init, problem.origin, initial_state, jnp.int32(0), jnp.ones((), init.dtype))
    state, history, steps, converged = iterate(
        step, start, has_converged, stopping, escape=None if is_stochastic or problem.is_unimodal else escape
    )
    if is_stochastic:
        converged = _compute_norm(jax.grad(problem.compute_loss)(problem.origin, state.center)) < stopping.tol
        if not problem.is_unimodal:
            converged &= ~find_step(state, converged)[1]
    return get_model(state), history, steps, converged


def _initialize_optimizer(
    optimizer: optax.GradientTransformation, origin: Vector
) -> tuple[optax.GradientTransformationExtraArgs, Any]:
    """The optimiser with support for extra arguments, and its initial state. Raises if it cannot update `origin`."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"optimizer must be an optax optimiser, such as optax.adam(0.05), but is {optimizer!r}.")
    extended = optax.with_extra_args_support(optimizer)

    def run_update(vector: Vector, state: Any) -> Any:
        return extended.update(vector, state, vector, value=vector.sum(), grad=vector, value_fn=jnp.sum)

    try:
        state = extended.init(origin)
        if not _has_line_search(state):  # these take any vector, and are slow to trace
            jax.eval_shape(run_update, origin, state)
    except (AssertionError, AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"optimizer cannot update a flat vector of shape {origin.shape}, which is how fit passes the parameters. "
            "It must not need matrices, named parameters, or arguments other than value, grad and value_fn. "
            f"Use optax.lbfgs() or optax.adam(0.05). The optimiser raised: {error}"
        ) from error
    return extended, state


def _compute_norm(vector: Vector) -> Scalar:
    """A norm that does not overflow."""
    peak = jnp.maximum(jnp.abs(vector).max(), 1)
    return peak * jnp.linalg.norm(vector / peak)


def uses_line_search(optimizer: optax.GradientTransformation, origin: Vector) -> bool:
    return _has_line_search(_initialize_optimizer(optimizer, origin)[1])


def _has_line_search(state: Any) -> bool:
    def is_search(node: Any) -> bool:
        return isinstance(node, optax.ScaleByZoomLinesearchState | optax.ScaleByBacktrackingLinesearchState)

    return any(map(is_search, jax.tree.leaves(state, is_leaf=is_search)))
