"""Running a kernel on many small matrices with the batch last, in tiles that fit the cache."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.linalg.backends.base import Backend, Kernel
from gaussjax.linalg.backends.cpu import tuning
from gaussjax.linalg.backends.cpu.fusion import insert_optimization_barrier
from gaussjax.linalg.backends.cpu.panels import run_steps, update_slice
from gaussjax.linalg.tiling import loop_over_tiles


def run_batch_last(backend: Backend, function: Callable[..., Any], *operands: Array, in_place: bool = False) -> Any:
    """Run a function of `(event..., batch...)` arrays, whose every step is then a vector operation.

    The first operand is a matrix. `in_place` gives the result the memory of the last operand, whose shape it has.
    """
    batch_ndim = operands[0].ndim - 2
    batch_shape = jnp.broadcast_shapes(*(a.shape[:batch_ndim] for a in operands))
    batch_size, event_size = math.prod(batch_shape), max(math.prod(a.shape[batch_ndim:]) for a in operands)
    fitting = (n for n in tuning.TILE_SIZES if n * event_size * operands[0].dtype.itemsize <= tuning.MAX_TILE_BYTES)
    tile_size = next(fitting, tuning.TILE_SIZES[-1])
    if batch_size <= 2 * tile_size or batch_size * event_size > jnp.iinfo(jnp.int32).max or backend.device_count > 1:
        results = function(*(_rotate_axes(a, batch_ndim) for a in operands))
        return jax.tree.map(lambda result: _rotate_axes(result, result.ndim - batch_ndim), results)
    return _run_in_tiles(function, batch_shape, tile_size, in_place, *operands)


def make_fused_kernel(operation: str) -> Kernel:
    """All steps of a decomposition take one tile in turn: moving a tile in and out costs more than most steps."""

    def run_fused_in_tiles(backend: Backend, *operands: Array, **options: Any) -> Any:
        def run_steps_on_tile(*tiles: Array) -> Any:
            ndim = tiles[0].ndim - 2
            results = backend.decompositions[operation](*(_rotate_axes(t, t.ndim - ndim) for t in tiles), **options)
            return jax.tree.map(lambda result: _rotate_axes(result, ndim), results)

        return run_batch_last(backend, run_steps_on_tile, *operands)

    return run_fused_in_tiles


def _rotate_axes(x: Array, count: int) -> Array:
    """Move the first `count` axes to the end."""
    return x.transpose(*range(count, x.ndim), *range(count))


def _run_in_tiles(
    function: Callable[..., Any], batch_shape: tuple[int, ...], tile_size: int, in_place: bool, *operands: Array
) -> Any:
    batch_size = math.prod(batch_shape)

    def load_tile(operand: Array, start: Array) -> Array:
        event_shape = operand.shape[len(batch_shape) :]
        size = math.prod(event_shape)
        if operand.size == size:
            return operand.reshape(*event_shape, 1)
        # One flat copy first: a transpose straight from memory would miss the cache on every read.
        flat = jnp.broadcast_to(operand, batch_shape + event_shape).ravel()
        rows = insert_optimization_barrier(lax.dynamic_slice_in_dim(flat, start * size, tile_size * size))
        return _transpose_tile(rows.reshape(tile_size, size)).reshape(*event_shape, tile_size)

    @functools.partial(jax.jit, inline=True)
    def run_tile(start: Array, is_new: Array, *operands: Array) -> Any:
        tiles = [load_tile(operand, start) for operand in operands]
        results = function(*tiles)
        if in_place:  # where tiles overlap, the operand is already the result
            results = insert_optimization_barrier(jnp.where(is_new, results, tiles[-1]))
        return jax.tree.map(lambda result: jnp.moveaxis(result, -1, 0), results)

    def store_tile(start: Array, is_new: Array, results: Any) -> Any:
        parts = run_tile(
            start, is_new, *operands[:-1], results.reshape(operands[-1].shape) if in_place else operands[-1]
        )
        return jax.tree.map(
            lambda result, part: lax.dynamic_update_slice_in_dim(result, part, start, 0), results, parts
        )

    def allocate(part: jax.ShapeDtypeStruct) -> Array:
        shape = (batch_size, *part.shape[1:])
        return operands[-1].reshape(shape) if in_place else jnp.zeros_like(operands[0], part.dtype, shape)

    buffers = jax.tree.map(allocate, jax.eval_shape(run_tile, jnp.int32(0), jnp.ones(tile_size, bool), *operands))
    results = loop_over_tiles(batch_size, tile_size, store_tile, buffers)
    return jax.tree.map(lambda result: result.reshape(batch_shape + result.shape[1:]), results)


def _transpose_tile(rows: Array) -> Array:
    if rows.shape[1] * rows.dtype.itemsize % tuning.CACHE_CONFLICT_STRIDE:
        return insert_optimization_barrier(rows.T.ravel()).reshape(rows.shape[::-1])
    block_rows = tuning.TRANSPOSE_BLOCK_ROWS

    def move_block(i: Array, columns: Array) -> Array:
        return update_slice(columns, lax.dynamic_slice_in_dim(rows, i * block_rows, block_rows).T, i * block_rows, 1)

    return run_steps(len(rows) // block_rows, move_block, jnp.zeros_like(rows.T))
