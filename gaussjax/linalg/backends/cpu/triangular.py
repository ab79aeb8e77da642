"""Forward and back substitution for batches of factors, and for large ones."""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core import varying
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.shapes import Matrix, Scalar, Square, Vector
from gaussjax.linalg.arrays import is_invertible, subtract_terms, validate_pivot, xla_matmul
from gaussjax.linalg.backends import gemm
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cpu import tuning
from gaussjax.linalg.backends.cpu.fusion import insert_optimization_barrier
from gaussjax.linalg.backends.cpu.panels import get_pivots, get_slice, iota, run_steps, split_into_panels, update_slice
from gaussjax.linalg.backends.cpu.tiles import run_batch_last
from gaussjax.linalg.tiling import loop_over_tiles


def solve_tiled(backend: Backend, lower: Square, rows: Matrix, *, transpose: bool) -> Matrix:
    return run_batch_last(backend, functools.partial(solve_batch_last, transpose), lower, rows)


def solve_batch_last(transpose: bool, lower: Array, rows: Array) -> Array:
    if transpose:  # read backwards, an upper triangle is a lower one
        return solve_batch_last(False, lower[::-1, ::-1].swapaxes(0, 1), rows[:, ::-1])[:, ::-1]

    def solve_panel(finished: list[Array], panel: slice) -> list[Array]:
        target, block = rows[:, panel].swapaxes(0, 1), lower[panel, panel]
        earlier = (z for part in finished for z in part)
        target = subtract_terms(target, (lower[panel, k, None] * z for k, z in enumerate(earlier)))
        inverse_pivots = 1 / validate_pivot(get_pivots(block))
        block = jnp.where(iota(block) > iota(block, 1), block, 0)

        def solve_entry(i: Array, z: Array) -> Array:
            row = get_slice(block, i)[0]
            entry = subtract_terms(get_slice(target, i), (row[k] * z[k] for k in range(len(z) - 1)))
            return update_slice(z, insert_optimization_barrier(entry * get_slice(inverse_pivots, i)), i)

        return [*finished, run_steps(len(target), solve_entry, jnp.zeros_like(target * inverse_pivots))]

    panels: list[Array] = functools.reduce(solve_panel, split_into_panels(len(lower)), [])
    return jnp.concatenate(panels).swapaxes(0, 1)


def solve_streamed(_: Backend, lower: Square, x: Vector, *, transpose: bool) -> Vector:
    """A vector for each factor. Each entry is used once, so it is read in place and not moved into a tile."""
    x = jnp.broadcast_to(x, lower.shape[:-1])
    batch_size, dim, width = math.prod(x.shape[:-1]), x.shape[-1], tuning.STREAMED_SOLVE_BATCH_SIZE
    factors, vectors = lower.reshape(batch_size, dim, dim), x.reshape(batch_size, 1, dim)

    def solve_systems(start: Array, _: Array, solved: Array) -> Array:
        def read(matrices: Array, row: Array, column: Array) -> Array:
            return lax.dynamic_slice(matrices, (start, row, column), (width, 1, 1), allow_negative_indices=False)[
                :, 0
            ].T

        def solve_entry(step: Array, z: Array) -> Array:
            j, zero = dim - 1 - step if transpose else step, jnp.int32(0)

            def subtract_known(k: Array, entry: Array) -> Array:
                return entry - (read(factors, k, j) if transpose else read(factors, j, k)) * get_slice(z, k)

            bounds = (j + 1, jnp.int32(dim)) if transpose else (zero, j)
            entry = varying.fori_loop(*bounds, subtract_known, read(vectors, zero, j))
            return update_slice(z, insert_optimization_barrier(entry / validate_pivot(read(factors, j, j))), j)

        return update_slice(solved, run_steps(dim, solve_entry, jnp.zeros((dim, width), x.dtype)).T, start)

    return loop_over_tiles(batch_size, width, solve_systems, jnp.zeros((batch_size, dim), x.dtype)).reshape(x.shape)


def solve_recursive_blocked(backend: Backend, lower: Square, rows: Matrix, *, transpose: bool) -> Matrix:
    """Most of the work becomes products, which XLA does several times as fast as LAPACK solves."""
    half = lower.shape[-1] // (2 * tuning.BLOCK_ALIGNMENT) * tuning.BLOCK_ALIGNMENT
    first, second, coupling = slice(half), slice(half, None), lower[..., half:, :half].mT
    if transpose:
        first, second, coupling = second, first, coupling.mT
    solve = functools.partial(backend.run, "solve_rows", transpose=transpose)
    head = solve(lower[..., first, first], rows[..., first])
    tail = solve(lower[..., second, second], rows[..., second] - xla_matmul(head, coupling))
    return set_nan_unless(is_invertible(lower), jnp.concatenate([tail, head] if transpose else [head, tail], -1))


def mahalanobis_banded(backend: Backend, triangle: Square, x: Vector, mean: Vector, *, inverted: bool) -> Scalar:
    """Three bands skip a third of the products."""
    alignment = tuning.BLOCK_ALIGNMENT
    edges = tuple(k * x.shape[-1] // (3 * alignment) * alignment for k in (1, 2))
    return gemm.mahalanobis_by_inverse(backend, triangle, x, mean, inverted=inverted, band_edges=edges)
