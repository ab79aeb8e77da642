"""Which kernel runs on a CUDA device."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from gaussjax.core.shapes import Mask, Matrix, Square, Vector
from gaussjax.linalg.arrays import count_matrices, get_batch_shape
from gaussjax.linalg.backends import augmented, gemm, reference
from gaussjax.linalg.backends.base import Backend, Kernel
from gaussjax.linalg.backends.cuda import kernels, tuning
from gaussjax.linalg.backends.unrolled import products


def select_kernel(backend: Backend, operation: str, *operands: Array, **options: Any) -> Kernel | None:
    """The kernel for the operands' shapes, or None to run the operation's decomposition."""
    kernel = _SELECTORS[operation](backend, *operands, **options) if operation in _SELECTORS else None
    return kernel or reference.KERNELS.get(operation)


def _fits_thread(dim: int, max_dim: int, batch_size: int) -> bool:
    return dim <= (max_dim if batch_size >= tuning.MIN_KERNEL_BATCH_SIZE else tuning.ALWAYS_UNROLLED_DIM)


def _select_if_small(kernel: Kernel, max_dim: int) -> Callable[..., Kernel | None]:
    def select(_: Backend, *matrices: Square) -> Kernel | None:
        return kernel if _fits_thread(matrices[0].shape[-1], max_dim, max(map(count_matrices, matrices))) else None

    return select


def _select_substitution(per_thread: Kernel, by_inverse: Kernel) -> Callable[..., Kernel | None]:
    def select(_: Backend, lower: Square, *vectors: Vector, **options: bool) -> Kernel | None:
        if _fits_thread(lower.shape[-1], tuning.MAX_SOLVE_DIM, math.prod(get_batch_shape(lower, *vectors))):
            return per_thread
        return by_inverse if gemm.is_worth_inverting(lower, *vectors) else None

    return select


def _select_lq(
    _: Backend, a: Matrix, keep: Mask | None = None, *, graded: bool, ends_triangular: bool
) -> Kernel | None:
    batch_size = math.prod(get_batch_shape(a, *(() if keep is None else (keep,))))
    product_count = kernels.count_gram_schmidt_products(a.shape[-2], a.shape[-1], ends_triangular)
    if product_count <= tuning.MAX_GRAM_SCHMIDT_PRODUCTS and _fits_thread(a.shape[-2], a.shape[-2], batch_size):
        return kernels.gram_schmidt_per_thread
    return gemm.select_cholesky_qr(a, keep, graded)


def _select_block_lq(_: Backend, a: Matrix, b: Matrix, c: Matrix, *, graded: bool, triangular: bool) -> Kernel | None:
    batch_size = max(map(count_matrices, (a, b, c)))
    is_small = _fits_thread(max(a.shape[-2:]), tuning.MAX_GIVENS_DIM, batch_size)
    return kernels.block_lq_by_givens if triangular and is_small else gemm.select_block_cholesky(a, b, c)


def _select_matmul(_: Backend, a: Matrix, b: Matrix) -> Kernel | None:
    return products.matmul_unrolled if max(*a.shape[-2:], b.shape[-1]) <= tuning.MAX_UNROLLED_PRODUCT_DIM else None


def _select_matvec(_: Backend, a: Matrix, x: Vector) -> Kernel | None:
    return products.matvec_unrolled if max(a.shape[-2:]) <= tuning.MAX_UNROLLED_PRODUCT_DIM else None


def _select_sum(_: Backend, *vectors: Vector, **options: Any) -> Kernel | None:
    length = jnp.broadcast_shapes(*(vector.shape for vector in vectors))[-1]
    return products.sum_unrolled if length <= tuning.MAX_UNROLLED_SUM_LENGTH else None


_SELECTORS: dict[str, Callable[..., Kernel | None]] = {
    "block_lq": _select_block_lq,
    "cholesky": _select_if_small(kernels.cholesky_per_thread, tuning.MAX_CHOLESKY_DIM),
    "cholesky_vjp": _select_if_small(kernels.cholesky_vjp_per_thread, tuning.MAX_CHOLESKY_VJP_DIM),
    "log_abs_det": _select_if_small(kernels.log_abs_det_per_thread, tuning.MAX_SOLVE_DIM),
    "lq": _select_lq,
    "matmul": _select_matmul,
    "matvec": _select_matvec,
    "solve": _select_substitution(kernels.solve_per_thread, gemm.solve_by_inverse),
    "squared_mahalanobis": _select_substitution(kernels.mahalanobis_per_thread, gemm.mahalanobis_by_inverse),
    "sum_last_axis": _select_sum,
    "tall_ridge": augmented.select_tall_ridge,
    "weighted_ridge": augmented.select_weighted_ridge,
}
