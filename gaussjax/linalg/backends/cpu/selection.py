"""Which kernel runs on a CPU."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from gaussjax.core.shapes import Mask, Matrix, Shape, Square, Vector
from gaussjax.linalg.arrays import count_matrices, find_row_axis, get_batch_shape, spans_batch
from gaussjax.linalg.backends import augmented, gemm, reference
from gaussjax.linalg.backends import tuning as shared_tuning
from gaussjax.linalg.backends.base import Backend, Kernel
from gaussjax.linalg.backends.cpu import cholesky, entrywise, fusion, lq, random, spectral, sums, triangular, tuning
from gaussjax.linalg.backends.cpu.tiles import make_fused_kernel
from gaussjax.linalg.backends.unrolled import products


def select_kernel(backend: Backend, operation: str, *operands: Array, **options: Any) -> Kernel | None:
    """The kernel for the operands' shapes, or None to run the operation's decomposition."""
    kernel = _SELECTORS[operation](backend, *operands, **options) if operation in _SELECTORS else None
    return kernel or reference.KERNELS.get(operation)


def prefers_parallel_scan(step_count: int, dim: int, batch_size: int) -> bool:
    """Chunks of one long series make a batch for the tiled kernels, which repays doing each step twice."""
    is_long = step_count >= tuning.MIN_KERNEL_BATCH_SIZE**2 and batch_size < tuning.MIN_KERNEL_BATCH_SIZE
    return is_long and step_count * dim**2 >= tuning.MIN_PARALLEL_SCAN_ENTRIES and dim <= tuning.MAX_PARALLEL_SCAN_DIM


def _is_batch(*matrices: Array) -> bool:
    """Whether there are enough matrices to repay compiling a kernel."""
    return max(map(count_matrices, matrices)) >= tuning.MIN_KERNEL_BATCH_SIZE


def _select_cholesky(_: Backend, matrix: Square) -> Kernel | None:
    dim = matrix.shape[-1]
    if dim <= (tuning.MAX_UNROLLED_CHOLESKY_DIM if _is_batch(matrix) else tuning.ALWAYS_UNROLLED_DIM):
        return entrywise.cholesky_unrolled
    return cholesky.cholesky_tiled if _is_batch(matrix) and dim <= tuning.MAX_TILED_CHOLESKY_DIM else None


def _select_cholesky_vjp(_: Backend, lower: Square, cotangent: Square) -> Kernel | None:
    is_tiled = tuning.ALWAYS_UNROLLED_DIM < lower.shape[-1] <= tuning.MAX_TILED_CHOLESKY_DIM
    return cholesky.cholesky_vjp_tiled if is_tiled and _is_batch(lower, cotangent) else None


def _select_solve(backend: Backend, lower: Square, x: Vector, **options: bool) -> Kernel | None:
    if gemm.is_worth_inverting(lower, x):
        return gemm.solve_by_inverse
    if lower.shape[-1] <= tuning.ALWAYS_UNROLLED_DIM:
        return entrywise.solve_unrolled
    is_large = _is_batch(lower) and math.prod(lower.shape) >= tuning.MIN_STREAMED_SOLVE_ELEMENTS
    can_stream = tuning.COMPILES_LOOP_NESTS and backend.device_count == 1 and spans_batch(lower, x[..., None])
    return triangular.solve_streamed if is_large and can_stream else None


def _is_solve_tiled(lower: Square, vector_count: int) -> bool:
    max_dim = tuning.MAX_TILED_VECTOR_SOLVE_DIM if vector_count <= 2 else tuning.MAX_TILED_MATRIX_SOLVE_DIM
    return _is_batch(lower) and lower.shape[-1] <= max_dim


def _select_solve_rows(_: Backend, lower: Square, rows: Matrix, **options: bool) -> Kernel | None:
    if _is_solve_tiled(lower, rows.shape[-2]):
        return triangular.solve_tiled
    return triangular.solve_recursive_blocked if min(rows.shape[-2:]) >= tuning.MIN_RECURSIVE_SOLVE_DIM else None


def _select_solved_squared_norm(_: Backend, lower: Square, root: Matrix) -> Kernel | None:
    is_tiled = lower.shape[-1] > tuning.ALWAYS_UNROLLED_DIM and _is_solve_tiled(lower, root.shape[-1])
    return make_fused_kernel("solved_squared_norm") if is_tiled and spans_batch(lower, root) else None


def _select_log_abs_det(_: Backend, lower: Square) -> Kernel | None:
    return entrywise.log_abs_det_unrolled if lower.shape[-1] <= tuning.ALWAYS_UNROLLED_SUM_LENGTH else None


def _is_distance_unrolled(triangle: Square, batch_shape: Shape) -> bool:
    batch_size, dim = math.prod(batch_shape), triangle.shape[-1]
    if batch_size < tuning.MIN_KERNEL_BATCH_SIZE:
        return dim <= tuning.ALWAYS_UNROLLED_DIM
    if batch_size < tuning.MIN_LONG_LOOP_SIZE:
        return dim <= tuning.MAX_SHORT_LOOP_DISTANCE_DIM
    is_shared = batch_size >= shared_tuning.MIN_SHARING_VECTORS * count_matrices(triangle)
    return dim <= (tuning.MAX_UNROLLED_SHARED_DISTANCE_DIM if is_shared else tuning.MAX_UNROLLED_DISTANCE_DIM)


def _select_mahalanobis(_: Backend, triangle: Square, x: Vector, mean: Vector, **options: bool) -> Kernel | None:
    batch_shape = get_batch_shape(triangle, x, mean)
    if find_row_axis(triangle, batch_shape, shared_tuning.MIN_SHARING_VECTORS) is not None:
        return gemm.mahalanobis_rows_last
    if _is_distance_unrolled(triangle, batch_shape):
        return entrywise.mahalanobis_unrolled
    if not gemm.is_worth_inverting(triangle, x, mean):
        return None
    is_large = triangle.shape[-1] >= tuning.MIN_BANDED_DISTANCE_DIM
    return triangular.mahalanobis_banded if is_large else gemm.mahalanobis_by_inverse


def _select_mahalanobis_plus_log_det(_: Backend, lower: Square, x: Vector, mean: Vector) -> Kernel | None:
    batch_shape = get_batch_shape(lower, x, mean)
    is_fused = batch_shape == lower.shape[:-2] and _is_distance_unrolled(lower, batch_shape)
    return entrywise.mahalanobis_plus_log_det_unrolled if is_fused else None


def _is_lq_tiled(row_count: int, column_count: int, *matrices: Array) -> bool:
    fits_tile = row_count <= tuning.MAX_TILED_LQ_ROWS and row_count * column_count <= tuning.MAX_TILED_LQ_ENTRIES
    return fits_tile and column_count <= tuning.MAX_GRAM_SCHMIDT_COLUMNS and _is_batch(*matrices)


def _uses_gram_schmidt(row_count: int, column_count: int, *matrices: Array) -> bool:
    is_looped = tuning.COMPILES_LOOP_NESTS and row_count * max(row_count, column_count) <= tuning.MAX_LOOPED_LQ_ENTRIES
    is_small = column_count <= tuning.MAX_GRAM_SCHMIDT_COLUMNS and (
        is_looped or row_count <= tuning.ALWAYS_GRAM_SCHMIDT_ROWS
    )
    return is_small or _is_lq_tiled(row_count, column_count, *matrices)


def _select_lq(_: Backend, a: Matrix, keep: Mask | None = None, *, graded: bool, **options: bool) -> Kernel | None:
    if _uses_gram_schmidt(a.shape[-2], a.shape[-1], a, a if keep is None else keep[..., None]):
        return lq.gram_schmidt_tiled
    return gemm.select_cholesky_qr(a, keep, graded)


def _select_lq_vjp(_: Backend, lower: Square, basis: Matrix, cotangent: Square) -> Kernel | None:
    return lq.lq_vjp_tiled if _uses_gram_schmidt(basis.shape[-2], basis.shape[-1], basis, cotangent) else None


def _select_block_lq(_: Backend, a: Matrix, b: Matrix, c: Matrix, **options: bool) -> Kernel | None:
    is_tiled = _is_lq_tiled(a.shape[-2] + c.shape[-2], a.shape[-1] + b.shape[-1], a, b, c)
    return lq.block_lq_tiled if is_tiled else gemm.select_block_cholesky(a, b, c)


def _select_permuted_lq(_: Backend, lower: Square, order: Array) -> Kernel | None:
    is_tiled = math.prod(order.shape[:-1]) == 1 and _is_lq_tiled(order.shape[-1], lower.shape[-1], lower)
    return make_fused_kernel("permuted_lq") if is_tiled else None


def _select_masked_lq_solve(_: Backend, lower: Square, keep: Mask, x: Vector) -> Kernel | None:
    dim = lower.shape[-1]
    is_tiled = _is_lq_tiled(dim, dim, lower, keep[..., None]) and keep.shape[:-1] == get_batch_shape(lower, keep, x)
    return make_fused_kernel("masked_lq_solve") if is_tiled else None


def _select_matmul(_: Backend, a: Matrix, b: Matrix) -> Kernel | None:
    return products.matmul_unrolled if max(*a.shape[-2:], b.shape[-1]) <= tuning.MAX_UNROLLED_MATMUL_DIM else None


def _select_matvec(_: Backend, a: Matrix, x: Vector) -> Kernel | None:
    shortest, longest = sorted(a.shape[-2:])
    is_small = longest <= tuning.MAX_UNROLLED_MATVEC_DIM
    if math.prod(x.shape[:-1]) < shared_tuning.MIN_SHARING_VECTORS * count_matrices(a):
        return products.matvec_unrolled if is_small else None
    is_medium = shortest > tuning.MAX_THIN_MATRIX_DIM and longest <= tuning.MAX_UNROLLED_SHARED_MATVEC_DIM
    return sums.matvec_shared if is_small or is_medium else None


def _select_sum(_: Backend, *vectors: Vector, map_fn: Callable[..., Array], materialize: bool = False) -> Kernel | None:
    shape = jnp.broadcast_shapes(*(vector.shape for vector in vectors))
    if math.prod(shape[:-1]) < tuning.MIN_LONG_LOOP_SIZE:
        return sums.sum_unrolled if shape[-1] <= tuning.ALWAYS_UNROLLED_SUM_LENGTH else None
    if materialize and any(vector.shape[:-1] == shape[:-1] for vector in vectors):
        return sums.sum_materialized
    if shape[-1] <= shared_tuning.MAX_FUSED_SUM_LENGTH:
        return sums.sum_unrolled
    return sums.sum_rolled if materialize else None


def _select_max(_: Backend, x: Vector) -> Kernel | None:
    return products.max_unrolled if x.shape[-1] <= shared_tuning.MAX_FUSED_SUM_LENGTH else None


def _select_sum_chunks(_: Backend, chunks: Array) -> Kernel | None:
    row_count, dim = chunks.shape[-2:]
    is_long = row_count >= shared_tuning.ROW_TILE_ALIGNMENT and row_count % tuning.VECTOR_LANES == 0
    return sums.sum_chunks_in_lanes if is_long and dim < tuning.MIN_VECTORIZED_AXIS_LENGTH else None


def _select_left_svd(_: Backend, matrix: Matrix) -> Kernel | None:
    is_small_square = 1 < matrix.shape[-2] == matrix.shape[-1] <= tuning.MAX_JACOBI_DIM
    return spectral.jacobi_svd_tiled if is_small_square and _is_batch(matrix) else None


def _select_polar(_: Backend, matrix: Square) -> Kernel | None:
    is_small = matrix.shape[-1] <= tuning.MAX_NEWTON_SCHULZ_DIM
    return spectral.polar_newton_schulz if is_small and _is_batch(matrix) else None


def _select_draw(backend: Backend, key_data: Array, *, shape: Shape, **options: Any) -> Kernel | None:
    is_bulk = tuning.MIN_UNROLLED_DRAW_SIZE <= math.prod(shape) < 2**31  # the counter has 32 bits
    return random.draw_unrolled if is_bulk and backend.device_count == 1 else None


_SELECTORS: dict[str, Callable[..., Kernel | None]] = {
    "block_lq": _select_block_lq,
    "cholesky": _select_cholesky,
    "cholesky_vjp": _select_cholesky_vjp,
    "draw": _select_draw,
    "left_svd": _select_left_svd,
    "log_abs_det": _select_log_abs_det,
    "lq": _select_lq,
    "lq_vjp": _select_lq_vjp,
    "mahalanobis_plus_log_det": _select_mahalanobis_plus_log_det,
    "masked_lq_solve": _select_masked_lq_solve,
    "materialize": lambda *_, **__: fusion.materialize_with_barrier,
    "matmul": _select_matmul,
    "matvec": _select_matvec,
    "max_last_axis": _select_max,
    "permuted_lq": _select_permuted_lq,
    "polar": _select_polar,
    "solve": _select_solve,
    "solve_rows": _select_solve_rows,
    "solved_squared_norm": _select_solved_squared_norm,
    "squared_mahalanobis": _select_mahalanobis,
    "sum_chunks": _select_sum_chunks,
    "sum_last_axis": _select_sum,
    "tall_ridge": augmented.select_tall_ridge,
    "weighted_ridge": augmented.select_weighted_ridge,
}
