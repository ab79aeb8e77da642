"""Steering XLA's CPU compiler: where a fused loop ends, which axis it runs over, and how threads share it."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from gaussjax.core.shapes import Shape, Vector
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cpu import tuning


def insert_optimization_barrier(x: Array) -> Array:
    """End a fused loop here. Otherwise XLA repeats the work inside whatever reads `x`."""
    if tuning.KEEPS_BARRIERS or x.size < tuning.MIN_BARRIER_CALL_ELEMENTS:
        return lax.optimization_barrier(x)
    with set_xla_metadata(inlineable="false"):  # nothing fuses across a call that is kept
        return _copy(x)


@jax.jit
def _copy(x: Array) -> Array:
    return x * 1


def materialize_with_barrier(backend: Backend, x: Array, *, row_major: bool = False) -> Array:
    """Unless a transposed array is flattened, XLA only relabels its axes."""
    if not row_major:
        return insert_optimization_barrier(x)
    return x if backend.device_count > 1 else insert_optimization_barrier(x.ravel()).reshape(x.shape)


def store_column_major(backend: Backend, matrix: Array) -> Array:
    return materialize_with_barrier(backend, matrix.mT, row_major=True).mT


def transpose_reused_rows(backend: Backend, x: Vector, batch_shape: Shape) -> Vector:
    """Narrow rows that several centres read are stored by column, so that the loop over them is vectorised."""
    require_rows = x.ndim > 2 and x.shape[-2] >= tuning.MIN_KERNEL_BATCH_SIZE
    is_reused = require_rows and x.shape[:-1] != batch_shape and 1 < x.shape[-1] <= tuning.MAX_COLUMN_MAJOR_DIM
    return store_column_major(backend, x) if is_reused else x


def get_thread_multiple() -> int:
    """XLA gives a loop every thread, or their square root if memory bounds it."""
    return math.lcm(tuning.THREAD_COUNT, math.ceil(tuning.THREAD_COUNT**0.5))


def round_up_to_threads(size: int) -> int:
    return size + -size % get_thread_multiple()


def apply_with_remainder_split(
    backend: Backend,
    fused: Callable[..., Array],
    fallback: Callable[..., Array],
    *arrays: Array,
    batch_shape: Shape,
    ends_loop: bool = False,
) -> Array:
    """Apply `fused` to a batch, but `fallback` to the few elements that would make the threads' shares unequal.

    With unequal shares XLA tests the bound inside the loop, which then is not vectorised and takes 3x as long.
    Consecutive kernels split at the same index, so each part still fuses from one to the next.
    `ends_loop` keeps a long loop out of a reduction that follows, where it would not be vectorised either.
    """
    size = math.prod(batch_shape)
    split = size - size % get_thread_multiple()
    if size < tuning.MIN_THREADED_LOOP_SIZE or split == size or size != max(batch_shape) or backend.device_count > 1:
        is_long = size >= tuning.MIN_LONG_LOOP_SIZE
        return insert_optimization_barrier(fused(*arrays)) if ends_loop and is_long else fused(*arrays)
    axis = batch_shape.index(size)

    def get_range(start: int, stop: int) -> list[Array]:
        return [a if a.shape[axis] == 1 else lax.slice_in_dim(a, start, stop, axis=axis) for a in arrays]

    parts = [fused(*get_range(0, split)), fallback(*get_range(split, size))]
    # A number for each element ends the loop; a matrix for each is left to fuse into what reads it.
    return jnp.concatenate([insert_optimization_barrier(p) if p.ndim == len(batch_shape) else p for p in parts], axis)
