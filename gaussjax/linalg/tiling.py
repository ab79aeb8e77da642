"""Cutting a long axis into tiles, which run in a loop, or into chunks, which run side by side."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array

from gaussjax.core import varying
from gaussjax.core.shapes import is_at_least

Carry = TypeVar("Carry")


def loop_over_tiles(size: int, tile_size: int, body: Callable[[Array, Array, Carry], Carry], init: Carry) -> Carry:
    """Fold `body(start, is_new, carry)` over the tiles of an axis of `size >= tile_size` elements.

    The last tile overlaps the one before, so nothing is padded. `is_new` is False for the repeated elements.
    """

    def run_tile(index: Array, carry: Carry) -> Carry:
        first_new = jnp.asarray(index, jnp.int32) * tile_size
        start = jnp.minimum(first_new, size - tile_size)
        return body(start, start + jnp.arange(tile_size, dtype=jnp.int32) >= first_new, carry)

    return varying.fori_loop(0, -(-size // tile_size), run_tile, init)  # static bounds, so that it transposes


def count_row_shards(row_count: int, device_count: int) -> int:
    """The number of equal shards that the rows are in."""
    return device_count if device_count > 1 and row_count % device_count == 0 else 1


def split_into_chunks(rows: Array, max_rows: int, alignment: int, device_count: int) -> Array:
    """`(..., n, d)` as `(..., shards, chunks, rows, d)`. Zeros fill the last chunk unless a length divides n."""
    shard_count = count_row_shards(rows.shape[-2], device_count)
    row_count, dim = rows.shape[-2] // shard_count, rows.shape[-1]
    chunk_count, size = 1, row_count
    if is_at_least(row_count, max_rows + 1):
        size = alignment * -(-row_count // (-(-row_count // max_rows) * alignment))
        size = next((divisor for divisor in range(size, size // 4, -alignment) if row_count % divisor == 0), size)
        chunk_count = -(-row_count // size)
    rows = rows.reshape(*rows.shape[:-2], shard_count, row_count, dim)
    rows = jnp.pad(rows, [(0, 0)] * (rows.ndim - 2) + [(0, chunk_count * size - row_count), (0, 0)])
    return rows.reshape(*rows.shape[:-2], chunk_count, size, dim)
