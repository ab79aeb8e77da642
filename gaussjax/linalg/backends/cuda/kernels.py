"""Launching the scalar algorithms. Each entry is a column of the flattened batch, so a thread holds one matrix."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core.shapes import Mask, Matrix, Scalar, Square, Vector
from gaussjax.linalg.arrays import concatenate, split_axis
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cuda import tuning
from gaussjax.linalg.backends.unrolled import cholesky, lq, triangular
from gaussjax.linalg.backends.unrolled.entries import EntryMatrix, EntryVector, keep_lower, multiply


def _unpack_vector(x: Vector) -> EntryVector:
    return split_axis(x, -1)


def _unpack_matrix(matrix: Matrix) -> EntryMatrix:
    *batch_shape, row_count, column_count = matrix.shape
    entries = _unpack_vector(matrix.reshape(*batch_shape, row_count * column_count))
    return [entries[i * column_count : (i + 1) * column_count] for i in range(row_count)]


def _pack(entries: EntryVector, *event_shape: int) -> Array:
    """A large result is stored first, an array for each entry, so that stores and the next kernel's loads coalesce.

    Otherwise XLA would repeat the whole algorithm inside each consumer, once for each element.
    """
    if len(entries) > tuning.MAX_FUSED_RESULT_ENTRIES:
        entries = lax.optimization_barrier(entries)
    zero = jnp.zeros_like(next(entry for entry in entries if entry is not None))
    flat = concatenate([zero if entry is None else entry for entry in entries], -1, event_ndim=1)
    return flat.reshape(*flat.shape[:-1], *event_shape)


def _pack_matrix(matrix: EntryMatrix) -> Matrix:
    return _pack([entry for row in matrix for entry in row], len(matrix), len(matrix[0]))


def cholesky_per_thread(_: Backend, matrix: Square) -> Square:
    return _pack_matrix(cholesky.compute_cholesky(_unpack_matrix(matrix)))


def cholesky_vjp_per_thread(_: Backend, lower: Square, cotangent: Square) -> Square:
    return _pack_matrix(cholesky.compute_cholesky_vjp(_unpack_matrix(lower), _unpack_matrix(cotangent)))


def solve_per_thread(_: Backend, lower: Square, x: Vector, *, transpose: bool) -> Vector:
    return _pack(triangular.solve_triangular(_unpack_matrix(lower), _unpack_vector(x), transpose), x.shape[-1])


def mahalanobis_per_thread(_: Backend, triangle: Square, x: Vector, mean: Vector, *, inverted: bool) -> Scalar:
    entries = _unpack_matrix(triangle), _unpack_vector(x), _unpack_vector(mean)
    return triangular.compute_squared_mahalanobis(*entries, inverted)[..., 0]


def log_abs_det_per_thread(_: Backend, lower: Square) -> Scalar:
    return triangular.compute_log_abs_det(_unpack_matrix(lower))[..., 0]


def gram_schmidt_per_thread(
    _: Backend, a: Matrix, keep: Mask | None = None, *, graded: bool, ends_triangular: bool
) -> tuple[Square, Matrix]:
    """XLA's compile time grows with the square of a kernel's length, so a long one runs in stages."""
    rows = _unpack_matrix(a)
    rows = keep_lower(rows) if ends_triangular else rows
    weights = [] if keep is None else _unpack_vector(keep.astype(a.dtype))
    for i, weight in enumerate(weights):
        rows[i] = [multiply(weight, entry) for entry in rows[i]]
    lower: EntryMatrix = [[] for _ in rows]
    basis: EntryMatrix = []
    while rows:
        is_long = count_gram_schmidt_products(len(rows), a.shape[-1], ends_triangular) > tuning.MAX_STAGE_PRODUCTS
        columns, new_basis, rows = lq.compute_gram_schmidt(rows, -(-len(rows) // 4) if is_long else len(rows))
        for row, entries in zip(lower, [[None] * len(new_basis)] * len(basis) + columns, strict=True):
            row += entries
        basis += new_basis
        rows, lower = lax.optimization_barrier((rows, lower)) if rows else (rows, lower)
    for i, weight in enumerate(weights):
        lower[i][i] += 1 - weight
    return _pack_matrix(lower), _pack_matrix(basis)


def count_gram_schmidt_products(row_count: int, column_count: int, ends_triangular: bool) -> int:
    return sum((k + 1) * (column_count - k * ends_triangular) for k in range(row_count))


def block_lq_by_givens(_: Backend, a: Matrix, b: Square, c: Square, **options: bool) -> tuple[Square, Matrix, Square]:
    """One thread finds the rotations of [a b], and one thread for each row of [c 0] applies them."""
    dense, lower = _unpack_matrix(a), keep_lower(_unpack_matrix(b))
    reduced = [lq.subtract_equal_row(dense[i], lower[i], dense[:i], lower) for i in range(len(dense))]
    top, rotations = lq.compute_rotations([row for row, _, _ in reduced], [tail for _, tail, _ in reduced])
    top = [lq.add_rows(row, weights, top) for row, (_, _, weights) in zip(top, reduced, strict=True)]

    def add_row_axis(entries: Any) -> Any:
        return jax.tree.map(lambda entry: entry[..., None], entries)

    row, middle, weights = lq.subtract_equal_row(_unpack_vector(c), [None] * len(top), *add_row_axis((dense, lower)))
    for j, sweep in enumerate(add_row_axis(rotations)):
        row, middle[j] = lq.apply_rotations(sweep, row, middle[j])
    middle = lq.add_rows(middle, weights, add_row_axis(top))
    return _pack_matrix(top), _pack(middle, len(middle)), jnp.tril(_pack(row, len(row)))
