"""Inside `shard_map`, an array's type says which devices it varies over, and loops and solves need types to match."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

State = TypeVar("State")


def _get_varying_axes(value: Any) -> frozenset[Any]:
    return jax.typeof(value).manual_axis_type.varying


def _cast_varying(value: Any, other: Any) -> Any:
    missing = tuple(_get_varying_axes(other) - _get_varying_axes(value))
    return lax.pcast(value, missing, to="varying") if missing else value


def match_axes(*arrays: Array) -> list[Array]:
    """Each varying wherever any of them does."""
    return [functools.reduce(_cast_varying, arrays, array) for array in arrays]


def covers_axes(array: Array, *others: Array) -> bool:
    """Does `array` vary wherever any of the others does?"""
    return all(_get_varying_axes(other) <= _get_varying_axes(array) for other in others)


def _match_carry_axes(step: Callable[[State], State], init: State) -> State:
    """`init`, varying wherever the steps will make it."""
    while jax.sharding.get_abstract_mesh().manual_axes:
        wider = jax.tree.map(_cast_varying, init, jax.eval_shape(step, init))
        if jax.tree.map(_get_varying_axes, jax.tree.leaves(wider)) == jax.tree.map(
            _get_varying_axes, jax.tree.leaves(init)
        ):
            break
        init = wider
    return init


def fori_loop(first: Any, stop: Any, step: Callable[[Any, State], State], init: State, **options: Any) -> State:
    return lax.fori_loop(
        first, stop, step, _match_carry_axes(lambda state: step(jnp.asarray(first), state), init), **options
    )


def while_loop(condition: Callable[[State], Any], step: Callable[[State], State], init: State) -> State:
    return lax.while_loop(condition, step, _match_carry_axes(step, init))


def scan(
    step: Callable[[State, Any], tuple[State, Any]], init: State, xs: Any = None, **options: Any
) -> tuple[State, Any]:
    return lax.scan(
        step, _match_carry_axes(lambda state: step(state, jax.tree.map(lambda x: x[0], xs))[0], init), xs, **options
    )
