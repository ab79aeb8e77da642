"""Loops over the columns of batch-last matrices, a few wide panels at a time.

Unrolling every column takes seconds to compile, and one rolled loop works on the zeros too. Each panel is a
rolled loop over only the part of the matrix that it can touch.
"""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core import varying
from gaussjax.linalg.backends.cpu import tuning
from gaussjax.linalg.backends.cpu.fusion import insert_optimization_barrier

State = TypeVar("State")


def split_into_panels(size: int) -> list[slice]:
    count = size if size <= tuning.MAX_UNROLLED_PANEL_DIM else tuning.PANEL_COUNT
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


def run_steps(count: int, step: Callable[[Array, State], State], state: State) -> State:
    return step(jnp.int32(0), state) if count == 1 else varying.fori_loop(jnp.int32(0), jnp.int32(count), step, state)


def get_slice(x: Array, index: Array, axis: int = 0) -> Array:
    """A slice of width 1."""
    piece = lax.dynamic_slice_in_dim(x, index, 1, axis, allow_negative_indices=False)
    return piece if tuning.KEEPS_BARRIERS else insert_optimization_barrier(piece)


def update_slice(x: Array, value: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_update_slice_in_dim(x, value, index, axis, allow_negative_indices=False)


def get_entry(x: Array, i: Array | int, j: Array | int) -> Array:
    return lax.dynamic_slice(x, _make_start_indices(x, i, j), (1, 1, *x.shape[2:]), allow_negative_indices=False)


def update_entry(x: Array, value: Array, i: Array, j: Array) -> Array:
    return lax.dynamic_update_slice(x, value, _make_start_indices(x, i, j), allow_negative_indices=False)


def _make_start_indices(x: Array, *indices: Array | int) -> list[Array]:
    return [jnp.int32(i) for i in (*indices, *[0] * (x.ndim - 2))]


def iota(x: Array, axis: int = 0) -> Array:
    return lax.broadcasted_iota(jnp.int32, x.shape, axis)


def pad_before(x: Array, count: int, *axes: int) -> Array:
    return jnp.pad(x, [(count * (axis in axes), 0) for axis in range(x.ndim)])


def get_pivots(square: Array) -> Array:
    """The diagonal, as `(d, 1, batch...)`."""
    return square.reshape(-1, 1, *square.shape[2:])[:: len(square) + 1]
