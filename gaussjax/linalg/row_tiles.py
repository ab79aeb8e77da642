"""Summing a function over tiles of rows, so that it fits in memory and stays on the device that holds each row."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.linalg.dispatch import Backend, branch_by_platform, count_devices, tuning
from gaussjax.linalg.tiling import count_row_shards, loop_over_tiles


def sum_over_tiles(function: Callable[..., Any], weights: Array, *rows: Any, row_size: int, min_rows: int = 1) -> Any:
    """Sum `function(weights, *rows)` over tiles of the first axis.

    Args:
        function: Rows of weight 0 must add nothing.
        weights: `(n,)`.
        *rows: Pytrees whose leaves have n rows.
        row_size: The number of elements that `function` works on for each row.
        min_rows: A tile has this many rows even if they take more memory.
    """
    row_count, alignment = weights.shape[0], tuning.ROW_TILE_ALIGNMENT
    if not isinstance(row_count * row_size, int):  # a symbolic size
        return function(weights, *rows)

    def get_tile_size(backend: Backend) -> int:
        size = max(backend.row_tile_elements // max(row_size, 1) // alignment, -(-min_rows // alignment)) * alignment
        return min(size, backend.max_tile_rows, row_count)

    def sum_with_tile_size(tile_size: int, *arrays: Any) -> Any:
        loop = functools.partial(_sum_in_loop, functools.partial(_sum_in_chunks, function), tile_size)
        is_one_product = row_count <= min(tile_size, tuning.MAX_PRODUCT_ROWS)
        shard_count = 1 if is_one_product else count_row_shards(row_count, count_devices(*jax.tree.leaves(arrays)))
        if shard_count == 1:
            return loop(*arrays)
        return _sum_mapped(loop, *jax.tree.map(lambda a: a.reshape(shard_count, -1, *a.shape[1:]), arrays))

    return branch_by_platform(get_tile_size, sum_with_tile_size, weights, *rows)


def _sum_mapped(function: Callable[..., Any], *stacked: Any) -> Any:
    return jax.tree.map(lambda sums: sums.sum(0), jax.vmap(function)(*stacked))


def _sum_in_chunks(function: Callable[..., Any], weights: Array, *rows: Any) -> Any:
    """A large tile takes its short sums side by side. The padding repeats a row, with no weight."""
    chunk_count = -(-len(weights) // tuning.MAX_PRODUCT_ROWS)
    if chunk_count <= 1:
        return function(weights, *rows)
    padding = -len(weights) % chunk_count

    def stack(a: Array, mode: str = "edge") -> Array:
        return jnp.pad(a, [(0, padding)] + [(0, 0)] * (a.ndim - 1), mode).reshape(chunk_count, -1, *a.shape[1:])

    return _sum_mapped(function, stack(weights, "constant"), *jax.tree.map(stack, rows))


def _sum_in_loop(function: Callable[..., Any], tile_size: int, weights: Array, *rows: Any) -> Any:
    if len(weights) <= tile_size:
        return function(weights, *rows)

    @jax.jit
    def sum_tile(start: Array, is_new: Array) -> Any:
        tile_weights, *tiles = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, tile_size), (weights, *rows))
        return function(jnp.where(is_new, tile_weights, 0), *tiles)

    def add_tile(start: Array, is_new: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        sums, compensation = state  # Kahan summation, so that the error does not grow with the number of tiles
        terms = jax.tree.map(jnp.add, sum_tile(start, is_new), compensation)
        new_sums = jax.tree.map(jnp.add, sums, terms)
        return new_sums, jax.tree.map(lambda term, new, old: term - (new - old), terms, new_sums, sums)

    types = jax.eval_shape(sum_tile, jnp.int32(0), jnp.ones(tile_size, bool))
    zeros = jax.tree.map(lambda result: jnp.zeros(result.shape, result.dtype), types)
    return loop_over_tiles(len(weights), tile_size, add_tile, (zeros, zeros))[0]
