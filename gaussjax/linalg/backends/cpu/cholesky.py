"""The Cholesky factorisation and its VJP on tiles."""

import functools

import jax.numpy as jnp
from jax import Array

from gaussjax.core.nan import propagate_nan, set_nan_unless
from gaussjax.core.shapes import Square
from gaussjax.linalg.arrays import subtract_terms, sum_terms
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cpu.fusion import insert_optimization_barrier
from gaussjax.linalg.backends.cpu.panels import (
    get_pivots,
    get_slice,
    iota,
    pad_before,
    run_steps,
    split_into_panels,
    update_slice,
)
from gaussjax.linalg.backends.cpu.tiles import run_batch_last
from gaussjax.linalg.pivots import is_mirrored, is_resolved


def cholesky_tiled(backend: Backend, matrix: Square) -> Square:
    return run_batch_last(backend, _factor_batch_last, matrix)


def cholesky_vjp_tiled(backend: Backend, lower: Square, cotangent: Square) -> Square:
    return run_batch_last(backend, _apply_vjp_batch_last, *jnp.broadcast_arrays(lower, cotangent), in_place=True)


def _factor_batch_last(a: Array) -> Array:
    """Left-looking. The columns are held as rows until the end."""
    scale = jnp.sqrt(get_pivots(a))

    def factor_panel(finished: list[Array], panel: slice) -> list[Array]:
        start, width = panel.start, panel.stop - panel.start
        entry, mirror = a[panel, start:], a[start:, panel].swapaxes(0, 1)
        block = set_nan_unless(is_mirrored(entry, mirror, scale[panel], scale[start:, 0]), (entry + mirror) / 2)
        earlier = [column[start - len(a) :] for part in finished for column in part]
        block = subtract_terms(block, (column[:width, None] * column for column in earlier))
        entries = get_pivots(a)[panel]

        def factor_column(j: Array, columns: Array) -> Array:
            row = get_slice(columns, j, 1)
            column = subtract_terms(get_slice(block, j), (columns[k] * row[k] for k in range(width - 1)))
            column = insert_optimization_barrier(column)
            squared_pivot = get_slice(column, j, 1)
            squared_pivot = set_nan_unless(is_resolved(squared_pivot, get_slice(entries, j)), squared_pivot)
            inverse_pivot = insert_optimization_barrier(1 / jnp.sqrt(squared_pivot))
            return update_slice(columns, jnp.where(iota(column, 1) >= j, column * inverse_pivot, 0), j)

        return [*finished, run_steps(width, factor_column, jnp.zeros_like(block))]

    panels: list[Array] = functools.reduce(factor_panel, split_into_panels(len(a)), [])
    columns = jnp.concatenate([pad_before(part, len(a) - part.shape[1], 1) for part in panels])
    return propagate_nan(columns.swapaxes(0, 1), panels[-1][-1, -1])  # a NaN anywhere reaches the last pivot


def _apply_vjp_batch_last(lower: Array, cotangent: Array) -> Array:
    """The recurrence of `unrolled.cholesky.compute_cholesky_vjp`, a column at a time."""

    def solve_panel(solved: Array, panel: slice) -> Array:
        below, width = lower[panel.start :, panel], panel.stop - panel.start
        below = jnp.where(iota(below) > iota(below, 1), below, 0)
        target, inverse_pivots = cotangent[panel.start :, panel] / 2, 1 / get_pivots(lower)[panel]

        def solve_column(i: Array, result: Array) -> Array:
            j = width - 1 - i
            weights, inverse_pivot = get_slice(below, j, 1), get_slice(inverse_pivots, j)
            terms = (result[:, k : k + 1] * weights[k] for k in range(1, len(result)))
            column = subtract_terms(get_slice(target, j, 1), terms)
            column = insert_optimization_barrier(jnp.where(iota(column) >= j, column * inverse_pivot, 0))
            correction = sum_terms(map(jnp.multiply, column, weights)) * inverse_pivot
            column -= jnp.where(iota(column) == j, insert_optimization_barrier(correction), 0)
            return update_slice(update_slice(result, column, j, 1), column.swapaxes(0, 1), j)

        return run_steps(width, solve_column, pad_before(solved, width, 0, 1))

    return functools.reduce(solve_panel, reversed(split_into_panels(len(lower))), (lower * cotangent)[:0, :0])
