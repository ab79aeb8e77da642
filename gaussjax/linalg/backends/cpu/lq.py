"""Modified Gram-Schmidt and its VJP, with the batch last. It needs no sorting, and skips a zero row by itself."""

import math
from collections.abc import Iterable

import jax.numpy as jnp
from jax import Array

from gaussjax.core import varying
from gaussjax.core.shapes import Mask, Matrix, Square
from gaussjax.linalg.arrays import replace_zeros, spans_batch, split_axis, split_blocks, sum_terms
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cpu import tuning
from gaussjax.linalg.backends.cpu.fusion import insert_optimization_barrier
from gaussjax.linalg.backends.cpu.panels import (
    get_entry,
    get_pivots,
    get_slice,
    iota,
    pad_before,
    run_steps,
    split_into_panels,
    update_entry,
    update_slice,
)
from gaussjax.linalg.backends.cpu.tiles import run_batch_last
from gaussjax.linalg.backends.cpu.triangular import solve_batch_last


def gram_schmidt_tiled(backend: Backend, a: Matrix, *keep: Mask, **_: bool) -> tuple[Square, Matrix]:
    return run_batch_last(backend, _orthogonalize, a, *(mask[..., None].astype(a.dtype) for mask in keep))


def block_lq_tiled(backend: Backend, a: Matrix, b: Matrix, c: Matrix, **_: bool) -> tuple[Square, Matrix, Square]:
    """The blocks are joined inside the tile loop, with the batch last."""

    def factor(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
        batch_shape = jnp.broadcast_shapes(a.shape[2:], b.shape[2:], c.shape[2:])
        a, b, c = (jnp.broadcast_to(block, block.shape[:2] + batch_shape) for block in (a, b, c))
        zeros = jnp.zeros((len(c), *b.shape[1:]), c.dtype)
        joined = jnp.concatenate([jnp.concatenate([a, b], 1), jnp.concatenate([c, zeros], 1)])
        return split_blocks(_orthogonalize(joined)[0], len(a), 0)

    return run_batch_last(backend, factor, a, b, c)


def lq_vjp_tiled(backend: Backend, lower: Square, basis: Matrix, cotangent: Square) -> Matrix:
    def multiply(a: Array, b: Array) -> Array:
        return insert_optimization_barrier(sum_terms(map(jnp.multiply, split_axis(a, 1), split_axis(b, 0))))

    def apply_vjp(lower: Array, cotangent: Array, basis: Array) -> Array:
        product = multiply(lower.swapaxes(0, 1), cotangent)
        skew = jnp.where(iota(product) > iota(product, 1), product.swapaxes(0, 1) - product, 0)
        invertible = jnp.where(iota(lower) == iota(lower, 1), replace_zeros(lower), lower)
        solved = solve_batch_last(True, insert_optimization_barrier(invertible), insert_optimization_barrier(skew))
        return multiply(insert_optimization_barrier(cotangent - solved.swapaxes(0, 1)), basis)

    return run_batch_last(backend, apply_vjp, lower, cotangent, basis, in_place=spans_batch(basis, cotangent))


def _orthogonalize(a: Array, keep: Array | None = None) -> tuple[Array, Array]:
    """L and Q. Both orders of work do the same arithmetic."""
    rows = a if keep is None else keep * a
    is_batch = math.prod(rows.shape[2:]) >= tuning.MIN_KERNEL_BATCH_SIZE
    if is_batch:  # for one matrix, a barrier can keep a `scan` from compiling as one function
        rows = insert_optimization_barrier(rows)
    is_tiny = not is_batch and math.prod(rows.shape[:2]) <= tuning.MAX_RIGHT_LOOKING_ENTRIES
    if tuning.COMPILES_LOOP_NESTS and len(rows) > tuning.MAX_RIGHT_LOOKING_ROWS and not is_tiny:
        lower, basis = _orthogonalize_left_looking(rows)
    else:
        lower, basis = _orthogonalize_right_looking(rows)
    if keep is not None:
        lower += jnp.where(iota(lower) == iota(lower, 1), 1 - keep, 0)
    return lower, basis


def _orthogonalize_right_looking(rows: Array) -> tuple[Array, Array]:
    """Each row is projected out of all the later ones: a few large steps.

    A dependent row is only rounding error, so two fused copies of its update can differ entirely. Every use of a pivot
    row must therefore read one stored value: behind a barrier, or in a loop's state where XLA drops barriers.
    """

    def project_out(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, products = insert_optimization_barrier(state[0]), state[1]
        row = get_slice(rows, j)
        dots = insert_optimization_barrier(jnp.where(iota(rows[:, :1]) >= j, _dot(rows, split_axis(row, 1)), 0))
        # A true division makes the multiple of an equal row exactly 1, so that it cancels exactly.
        multiples = insert_optimization_barrier(jnp.where(iota(dots) > j, dots / replace_zeros(get_slice(dots, j)), 0))
        return rows - multiples * row, update_slice(products, dots, j, 1)

    columns, basis = [], []
    is_one_loop = not tuning.KEEPS_BARRIERS and len(rows) <= tuning.MAX_UNROLLED_PANEL_DIM
    for panel in [slice(0, len(rows))] if is_one_loop else split_into_panels(len(rows)):
        width = panel.stop - panel.start
        rows, products = run_steps(width, project_out, (rows, jnp.zeros_like(rows[:, :1]).repeat(width, 1)))
        lengths = jnp.sqrt(replace_zeros(get_pivots(products[:width])))
        columns.append(pad_before(products / lengths[:, 0], panel.start, 0))
        basis.append(rows[:width] / lengths)
        rows = rows[width:]
    return jnp.concatenate(columns, 1), jnp.concatenate(basis)


def _orthogonalize_left_looking(a: Array) -> tuple[Array, Array]:
    """Each row has the earlier ones projected out of it: many small steps, in which the row stays in the cache."""

    def finish_row(i: Array, state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        rows, squares, lengths, lower = state

        def project_out(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            row, lower = state
            entries = (get_entry(rows, j, k) for k in range(a.shape[1]))  # a slice of the row would be copied
            dot = insert_optimization_barrier(_dot(row, entries))
            multiple = insert_optimization_barrier(dot / get_slice(squares, j))
            return row - multiple * get_slice(rows, j), update_entry(lower, dot / get_slice(lengths, j), i, j)

        row, lower = varying.fori_loop(jnp.int32(0), i, project_out, (get_slice(rows, i), lower))
        square = insert_optimization_barrier(_dot(row, split_axis(row, 1)))
        length = insert_optimization_barrier(jnp.sqrt(replace_zeros(square)))
        return (
            update_slice(rows, row, i),
            update_slice(squares, replace_zeros(square), i),
            update_slice(lengths, length, i),
            update_entry(lower, square / length, i, i),
        )

    zeros = jnp.zeros_like(a[:, :1])
    rows, _, lengths, lower = run_steps(len(a), finish_row, (a, zeros, zeros, zeros.repeat(len(a), 1)))
    return lower, insert_optimization_barrier(rows / lengths)


def _dot(rows: Array, entries: Iterable[Array]) -> Array:
    terms = list(map(jnp.multiply, split_axis(rows, 1), entries))
    return sum_terms(sum_terms(terms[start :: tuning.DOT_ACCUMULATORS]) for start in range(tuning.DOT_ACCUMULATORS))
