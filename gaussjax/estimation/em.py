"""Expectation-maximisation, accelerated by Varadhan and Roland's (2008) squared extrapolation (SQUAREM)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from gaussjax.core.shapes import Scalar
from gaussjax.estimation.loop import Fit, Stopping, iterate

_PRUNING_LOOKAHEAD_STEPS = 10  # steps of the current gain that a run is assumed to make
_STEP_LENGTH_GROWTH = 4  # of the longest extrapolation allowed, after one of that length succeeds


class Estimate(NamedTuple):
    model: Any
    at_floor: Array


# Gives a model's log-likelihood, and an estimate that is at least as likely.
EMStep = Callable[[Any], tuple[Scalar, Estimate]]


class _State(NamedTuple):
    previous: Any
    current: Estimate
    objective: Scalar  # of `current`
    successor: Estimate  # of `current`, by plain EM
    trial: Estimate  # the successor of an extrapolated model
    phase: Array  # below 0, plain steps; at 0, extrapolate; at 1, test the trial
    max_step_length: Scalar  # the longest extrapolation allowed
    step_length: Scalar  # of the last extrapolation
    inverse_rate: Scalar  # 1 / (1 − rate), the recent maximum
    gain: Scalar  # of a step, the recent maximum
    distance: Scalar  # an estimate of that to the optimum, in standard deviations


def run_em(
    em_step: EMStep,
    init: Any,
    stopping: Stopping,
    accelerate: Array | bool = True,
    get_pruning_target: Callable[[Any, Array], Scalar] | None = None,
) -> Fit:
    """Each step is one call of `em_step`. Only its results become the model, so floors always hold.

    A run is pruned, and has not converged, when its rate of gain leaves it far below
    `get_pruning_target(model, at_floor)`.
    """

    def step(state: _State) -> _State:
        first_difference, unravel = ravel_pytree(state.previous.inverse_retract(state.current.model))
        second_difference = (
            ravel_pytree(state.previous.inverse_retract(state.successor.model))[0] - 2 * first_difference
        )
        inverse_rate = jnp.nan_to_num(
            jnp.linalg.norm(first_difference) / jnp.linalg.norm(second_difference), nan=1, posinf=1
        )
        step_length = jnp.clip(inverse_rate, 1, state.max_step_length)
        extrapolated_model = state.previous.retract(
            unravel(2 * step_length * first_difference + step_length**2 * second_difference)
        )

        is_extrapolating, is_testing = (state.phase == 0) & accelerate, state.phase == 1
        candidate = optax.tree.where(is_testing, state.trial, state.successor)
        objective, successor = em_step(optax.tree.where(is_extrapolating, extrapolated_model, candidate.model))

        # A small step proves little when each is nearly as long as the last.
        inverse_rate = jnp.where(
            state.phase == 0, jnp.maximum(inverse_rate, 0.9 * state.inverse_rate), state.inverse_rate
        )
        step_norm = jnp.linalg.norm(ravel_pytree(candidate.model.inverse_retract(successor.model))[0])
        accepted = state._replace(
            previous=state.current.model,
            current=candidate,
            objective=objective,
            successor=successor,
            phase=jnp.where(is_testing, -1, jnp.minimum(state.phase + 1, 0)),
            max_step_length=jnp.where(
                is_testing & (state.step_length == state.max_step_length),
                _STEP_LENGTH_GROWTH * state.max_step_length,
                state.max_step_length,
            ),
            inverse_rate=inverse_rate,
            gain=jnp.maximum(jnp.nan_to_num(objective - state.objective, posinf=0), 0.5 * state.gain),
            distance=jnp.where(state.phase >= 0, step_norm * jnp.maximum(inverse_rate, 1), jnp.inf),
        )
        extrapolated = state._replace(
            trial=successor, phase=state.phase + 1, step_length=step_length, inverse_rate=inverse_rate
        )
        rejected = state._replace(
            phase=state.phase - 2, max_step_length=jnp.maximum(state.step_length / _STEP_LENGTH_GROWTH, 2)
        )
        rounding = 4 * jnp.finfo(objective.dtype).eps * jnp.abs(state.objective)
        is_worse = is_testing & ~(objective >= state.objective - rounding)
        return optax.tree.where(is_extrapolating, extrapolated, optax.tree.where(is_worse, rejected, accepted))

    # The loop's own first pass evaluates `init`, so that `em_step` is compiled once.
    one, initial = jnp.ones((), init.dtype), Estimate(init, jnp.asarray(False))
    start = _State(
        init, initial, -jnp.inf * one, initial, initial, jnp.int32(-4), 2 * one, one, one, 0 * one, jnp.inf * one
    )

    def has_converged(state: _State, stalled: Array) -> Array:
        return stalled | (state.distance < stopping.tol)

    def should_prune(state: _State) -> Array:
        if get_pruning_target is None:
            return jnp.asarray(False)
        is_due = state.phase == 0
        target = get_pruning_target(state.current.model, state.current.at_floor & is_due)
        return is_due & (state.objective + _PRUNING_LOOKAHEAD_STEPS * state.gain < target)

    state, history, steps, converged = iterate(
        step, start, has_converged, stopping, warmup_steps=1, should_prune=should_prune
    )
    return Fit.from_leaves(state.current.model, state.objective, history, steps, converged, state.current.at_floor)
