"""The reference back end: `lax.linalg` and `jnp` alone. It serves TPUs, ROCm and every size without a faster kernel."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core.nan import set_nan_unless
from gaussjax.core.shapes import Mask, Matrix, Scalar, Shape, Square, Vector
from gaussjax.linalg.arrays import (
    compute_residual,
    diagonal,
    diagonal_matrix,
    get_batch_shape,
    is_invertible,
    log_abs_pivot,
    spans_batch,
    xla_matmul,
    xla_matvec,
)
from gaussjax.linalg.backends import tuning
from gaussjax.linalg.backends.base import Backend, Kernel
from gaussjax.linalg.pivots import find_mirrored_entries, is_resolved
from gaussjax.linalg.tiling import split_into_chunks


def cholesky(backend: Backend, matrix: Square) -> Square:
    symmetric = set_nan_unless(find_mirrored_entries(matrix), (matrix + matrix.mT) / 2)
    # Transposed, it is in LAPACK's layout and is not copied.
    lower = backend.call_lapack(backend, functools.partial(lax.linalg.cholesky, symmetrize_input=False), symmetric.mT)
    return set_nan_unless(is_resolved(diagonal(lower) ** 2, diagonal(matrix)).all(-1), lower)


def solve(backend: Backend, lower: Square, x: Vector, *, transpose: bool) -> Vector:
    """The vectors that share a factor become the rows of one matrix."""
    x = jnp.broadcast_to(x, (*get_batch_shape(lower, x), x.shape[-1]))
    if 0 in x.shape:
        return x
    shared_axes = tuple(axis for axis, size in enumerate(lower.shape[:-2]) if size == 1)
    row_axes = tuple(range(-len(shared_axes) - 1, -1))
    lower, grouped = lower.squeeze(shared_axes), jnp.moveaxis(x, shared_axes, row_axes)
    rows = backend.run("solve_rows", lower, grouped.reshape(*lower.shape[:-2], -1, x.shape[-1]), transpose=transpose)
    return jnp.moveaxis(rows.reshape(grouped.shape), row_axes, shared_axes)


def solve_rows(backend: Backend, lower: Square, rows: Matrix, *, transpose: bool) -> Matrix:
    """For `lower` and `rows` of one batch shape."""
    routine = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True, transpose_a=transpose)
    return set_nan_unless(is_invertible(lower), backend.call_lapack(backend, routine, lower, rows.mT).mT)


def log_abs_det(backend: Backend, lower: Square) -> Scalar:
    return backend.run("sum_last_axis", diagonal(lower), map_fn=log_abs_pivot)


def squared_mahalanobis(backend: Backend, triangle: Square, x: Vector, mean: Vector, *, inverted: bool) -> Scalar:
    residual = compute_residual(x, mean)
    if inverted:
        whitened = backend.run("matvec", jnp.tril(triangle), residual)
    else:
        whitened = backend.run("solve", triangle, residual, transpose=False)
    return backend.run("sum_last_axis", whitened, map_fn=jnp.square)


def lq(backend: Backend, a: Matrix, keep: Mask | None = None, *, graded: bool, **_: bool) -> tuple[Square, Matrix]:
    """Householder QR of the transpose. Skipped rows go last, where they take no direction from the others."""
    if keep is None:
        return _compute_householder_lq(backend, a, graded)
    a = jnp.where(keep[..., None], a, 0 * a)
    order = jnp.argsort(~jnp.broadcast_to(keep, a.shape[:-1]), axis=-1)[..., None]
    inverse_order = jnp.argsort(order, axis=-2)
    lower, basis = _compute_householder_lq(backend, jnp.take_along_axis(a, order, -2), graded)
    lower = jnp.take_along_axis(jnp.take_along_axis(lower, inverse_order, -2).mT, inverse_order, -2).mT
    basis = keep[..., None] * jnp.take_along_axis(basis, inverse_order, -2)
    return lower + diagonal_matrix((~keep).astype(a.dtype)), basis


def _compute_householder_lq(backend: Backend, a: Matrix, graded: bool) -> tuple[Square, Matrix]:
    row_count, column_count = a.shape[-2:]
    if graded:  # reflections keep small columns accurate only if the large ones come first
        order = jnp.argsort(-jnp.sum(a**2, -2, keepdims=True), axis=-1)
        lower, basis = _compute_householder_lq(backend, jnp.take_along_axis(a, order, -1), False)
        return lower, jnp.take_along_axis(basis, jnp.argsort(order, axis=-1), -1)
    if column_count < row_count:
        a = jnp.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, row_count - column_count)])
    q, r = _compute_tsqr(backend, a.mT)
    sign = jnp.where(diagonal(r) < 0, -1, 1).astype(a.dtype)[..., None]
    return (sign * r).mT, (sign * q.mT)[..., :column_count]


def is_very_wide(a: Matrix) -> bool:
    return a.shape[-1] >= max(tuning.MIN_TSQR_COLUMNS, tuning.MIN_TSQR_ASPECT_RATIO * a.shape[-2])


def split_rows(backend: Backend, rows: Matrix) -> Array:
    max_rows = max(tuning.CHUNK_ROWS, 8 * rows.shape[-1])
    return split_into_chunks(rows, max_rows, tuning.CHUNK_ALIGNMENT, backend.device_count)


def _compute_tsqr(backend: Backend, tall: Matrix) -> tuple[Matrix, Square]:
    """QR of each chunk of rows, and then of their triangles. Short sums keep their digits and stay in the cache."""
    *batch_shape, row_count, column_count = tall.shape
    if not is_very_wide(tall.mT):
        return backend.call_lapack(backend, jnp.linalg.qr, tall)
    inner_basis, triangles = backend.call_lapack(backend, jnp.linalg.qr, split_rows(backend, tall))
    outer_basis, triangle = _compute_tsqr(backend, triangles.reshape(*batch_shape, -1, column_count))
    basis = xla_matmul(inner_basis, outer_basis.reshape(triangles.shape))
    shard_rows = row_count // basis.shape[-4]  # before padding
    return basis.reshape(*basis.shape[:-3], -1, column_count)[..., :shard_rows, :].reshape(tall.shape), triangle


def matmul(_: Backend, a: Matrix, b: Matrix) -> Matrix:
    return xla_matmul(a, b)


def matvec(_: Backend, a: Matrix, x: Vector) -> Vector:
    if tuning.MATVEC_LOSES_DIGITS and a.shape[-1] >= tuning.MIN_SUMMED_MATVEC_LENGTH and spans_batch(a, x[..., None]):
        return jnp.sum(a * x[..., None, :], -1)
    return xla_matvec(a, x)


def sum_last_axis(_: Backend, *vectors: Vector, map_fn: Callable[..., Array], materialize: bool = False) -> Scalar:
    return map_fn(*vectors).sum(-1)


def max_last_axis(_: Backend, x: Vector) -> Scalar:
    return x.max(-1)


def sum_chunks(_: Backend, chunks: Array) -> Vector:
    return chunks.sum((-4, -3, -2))


def materialize(_: Backend, x: Array, *, row_major: bool = False) -> Array:
    return x


def eigh(backend: Backend, matrix: Square) -> tuple[Vector, Square]:
    return tuple(backend.call_lapack(backend, jnp.linalg.eigh, matrix))


def svd(backend: Backend, matrix: Matrix) -> tuple[Matrix, Vector, Matrix]:
    return tuple(backend.call_lapack(backend, functools.partial(jnp.linalg.svd, full_matrices=False), matrix))


def left_svd(backend: Backend, matrix: Matrix) -> tuple[Matrix, Vector]:
    return svd(backend, matrix)[:2]


def polar(backend: Backend, matrix: Square) -> Square:
    left, _, right = svd(backend, matrix)
    return xla_matmul(left, right)


def draw(_: Backend, key_data: Array, *, sampler: Callable[..., Array], shape: Shape, dtype: Any) -> Array:
    def draw_one(key_data: Array) -> Array:
        return sampler(jax.random.wrap_key_data(key_data, impl="threefry2x32"), shape, dtype)

    return map_keys(draw_one, key_data)


def map_keys(function: Callable[[Array], Array], key_data: Array) -> Array:
    """Apply a function of one key's data along the batch axes."""
    for _ in key_data.shape[:-1]:
        function = jax.vmap(function)
    return function(key_data)


_KERNELS: list[Kernel] = [
    cholesky, draw, eigh, left_svd, log_abs_det, lq, materialize, matmul, matvec, max_last_axis, polar, solve,
    solve_rows, squared_mahalanobis, sum_chunks, sum_last_axis, svd,
]  # fmt: skip
KERNELS = {kernel.__name__: kernel for kernel in _KERNELS}


def select_kernel(_: Backend, operation: str, *operands: Array, **options: Any) -> Kernel | None:
    """The kernel of that name. An operation that has none runs as its decomposition."""
    return KERNELS.get(operation)


def prefers_parallel_scan(step_count: int, dim: int, batch_size: int) -> bool:
    """On an accelerator each step costs several launches, however small it is."""
    return step_count >= tuning.MIN_PARALLEL_SCAN_STEPS and batch_size * dim**2 <= tuning.MAX_PARALLEL_SCAN_ENTRIES


BACKEND = Backend("reference", select_kernel, tuning.ROW_TILE_ELEMENTS, tuning.ROW_TILE_ELEMENTS, prefers_parallel_scan)
