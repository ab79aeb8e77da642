"""Kernels that turn most of their work into large matrix products, for any platform where those are fast."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax.core.shapes import Mask, Matrix, Scalar, Square, Vector, is_at_least
from gaussjax.linalg.arrays import (
    apply_with_axis_last,
    compute_residual,
    count_matrices,
    diagonal,
    diagonal_matrix,
    einsum,
    find_row_axis,
    get_batch_shape,
    join_blocks,
    split_blocks,
    sum_terms,
    xla_matmul,
    xla_matvec,
)
from gaussjax.linalg.backends import reference, tuning
from gaussjax.linalg.backends.base import Backend, Kernel


def is_worth_inverting(lower: Square, *vectors: Vector) -> bool:
    """Whether so many vectors share each factor that its inverse saves time."""
    min_vectors = max(tuning.MIN_SHARING_VECTORS, tuning.MIN_VECTORS_PER_DIM * lower.shape[-1])
    return is_at_least(math.prod(get_batch_shape(lower, *vectors)), count_matrices(lower) * min_vectors)


def _invert(backend: Backend, lower: Square, transpose: bool = False) -> Square:
    identity = jnp.broadcast_to(jnp.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
    return backend.run("solve_rows", lower, identity, transpose=transpose).mT


def solve_by_inverse(backend: Backend, lower: Square, x: Vector, *, transpose: bool) -> Vector:
    x = jnp.broadcast_to(x, (*get_batch_shape(lower, x), x.shape[-1]))
    return backend.run("matvec", _invert(backend, lower, transpose), x)


def mahalanobis_by_inverse(
    backend: Backend, triangle: Square, x: Vector, mean: Vector, *, inverted: bool, band_edges: tuple[int, ...] = ()
) -> Scalar:
    """Each band of rows of the inverse skips the zeros to its right."""
    batch_shape, dim = get_batch_shape(triangle, x, mean), x.shape[-1]
    inverse = jnp.tril(triangle) if inverted else _invert(backend, triangle, True).mT

    def sum_band(start: int, stop: int) -> Scalar:
        residual = jnp.broadcast_to(compute_residual(x[..., :stop], mean[..., :stop]), (*batch_shape, stop))
        return jnp.sum(xla_matvec(inverse[..., start:stop, :stop], residual) ** 2, -1)

    return backend.run("materialize", sum_terms(map(sum_band, (0, *band_edges), (*band_edges, dim))))


def select_cholesky_qr(a: Matrix, keep: Mask | None, graded: bool) -> Kernel | None:
    row_count, column_count = a.shape[-2:]
    if keep is not None and not graded and math.prod(keep.shape[:-1]) >= tuning.MIN_SHARING_VECTORS * count_matrices(a):
        return masked_cholesky_qr
    if reference.is_very_wide(a):
        return cholesky_qr if row_count >= tuning.MIN_CHOLESKY_QR_ROWS and keep is None and not graded else None
    return gram_cholesky_lq if tuning.MIN_GRAM_CHOLESKY_ROWS <= row_count <= column_count else None


def gram_cholesky_lq(
    backend: Backend, a: Matrix, keep: Mask | None = None, *, graded: bool, **_: bool
) -> tuple[Square, Matrix]:
    """Cholesky of A Aᵀ where the whole batch is well conditioned, and otherwise Householder QR."""
    rows = a if keep is None else keep[..., None] * a
    gram = xla_matmul(rows, rows.mT)
    gram = gram if keep is None else gram + diagonal_matrix((~keep).astype(a.dtype))
    lower = _factor_symmetric(backend, gram)
    solve = functools.partial(reference.solve_rows, backend, lower)
    return lax.cond(
        _is_well_conditioned(solve, diagonal(gram)),
        lambda: (lower, backend.run("solve_rows", lower, rows.mT, transpose=False).mT),
        lambda: reference.lq(backend, a, keep, graded=graded),
    )


def select_block_cholesky(a: Matrix, b: Matrix, c: Matrix) -> Kernel | None:
    row_count = a.shape[-2] + c.shape[-2]
    return block_lq_by_cholesky if tuning.MIN_BLOCK_CHOLESKY_ROWS <= row_count <= a.shape[-1] + b.shape[-1] else None


def block_lq_by_cholesky(
    backend: Backend, a: Matrix, b: Matrix, c: Matrix, *, graded: bool, **_: bool
) -> tuple[Square, Matrix, Square]:
    """`gram_cholesky_lq` by blocks, which skips the zeros and the upper block."""
    batch_shape = jnp.broadcast_shapes(*(block.shape[:-2] for block in (a, b, c)))
    top_gram, cross, bottom_gram = (
        jnp.broadcast_to(gram, batch_shape + gram.shape[-2:])
        for gram in (xla_matmul(a, a.mT) + xla_matmul(b, b.mT), xla_matmul(c, a.mT), xla_matmul(c, c.mT))
    )
    top = _factor_symmetric(backend, top_gram)
    middle = backend.run("solve_rows", top, cross, transpose=False)
    bottom = _factor_symmetric(backend, bottom_gram - xla_matmul(middle, middle.mT))

    def solve(rows: Matrix, *, transpose: bool) -> Matrix:
        head, tail = jnp.split(rows, [top.shape[-1]], -1)
        solve_block = functools.partial(reference.solve_rows, backend, transpose=transpose)
        if transpose:
            tail = solve_block(bottom, tail)
            return jnp.concatenate([solve_block(top, head - xla_matmul(tail, middle)), tail], -1)
        head = solve_block(top, head)
        return jnp.concatenate([head, solve_block(bottom, tail - xla_matmul(head, middle.mT))], -1)

    return lax.cond(
        _is_well_conditioned(solve, jnp.concatenate([diagonal(top_gram), diagonal(bottom_gram)], -1)),
        lambda: (top, middle, bottom),
        lambda: split_blocks(reference.lq(backend, join_blocks(a, b, c), graded=graded)[0], a.shape[-2]),
    )


def _factor_symmetric(backend: Backend, gram: Square) -> Square:
    return backend.call_lapack(backend, functools.partial(lax.linalg.cholesky, symmetrize_input=False), gram.mT)


def _is_well_conditioned(solve: Callable[..., Matrix], variances: Vector) -> Array:
    """Estimate the norm of the inverse correlation matrix, by inverse iteration from two fixed random vectors."""
    start = jnp.asarray(np.random.default_rng(0).standard_normal((2, variances.shape[-1])), variances.dtype)
    stddev = jnp.sqrt(variances)[..., None, :]
    vectors = stddev * solve(solve(stddev * start, transpose=False), transpose=True)
    inverse_norm = jnp.sum(solve(stddev * vectors, transpose=False) ** 2, (-2, -1)) / jnp.sum(vectors**2, (-2, -1))
    is_normal = variances > jnp.finfo(variances.dtype).tiny ** 0.5
    return jnp.all(inverse_norm <= tuning.MAX_INVERSE_CORRELATION_NORM) & is_normal.all()


def _factor_gram(backend: Backend, a: Matrix) -> tuple[Square, Square, Square, Array]:
    """A Aᵀ, its Cholesky factor, that factor's inverse, and whether the factor is as accurate as QR's."""
    chunks = backend.run("materialize", reference.split_rows(backend, a.mT))
    gram = backend.run("materialize", einsum("...ni,...nj->...ij", chunks, chunks)).sum((-4, -3))
    lower = backend.run("cholesky", gram)
    inverse = _invert(backend, lower, True).mT
    inflation = diagonal(gram) * jnp.sum(inverse**2, -2)
    is_normal = diagonal(gram) > jnp.finfo(gram.dtype).tiny ** 0.5
    return gram, lower, inverse, jnp.all((inflation <= tuning.MAX_VARIANCE_INFLATION) & is_normal)


def cholesky_qr(backend: Backend, a: Matrix, **options: bool) -> tuple[Square, Matrix]:
    """CholeskyQR, with Householder QR as the fallback."""
    _, lower, inverse, is_accurate = _factor_gram(backend, a)

    def use_householder(tall: Matrix) -> tuple[Square, Matrix]:
        lower, basis = reference.lq(backend, tall.mT, graded=False)
        return lower, basis.mT

    factor, columns = lax.cond(is_accurate, lambda tall: (lower, xla_matmul(tall, inverse.mT)), use_householder, a.mT)
    return factor, columns.mT


def masked_cholesky_qr(backend: Backend, a: Matrix, keep: Mask, **options: bool) -> tuple[Square, Matrix]:
    """Skipping rows never makes the others more dependent, so one test of the conditioning serves every mask."""
    gram, _, _, is_accurate = _factor_gram(backend, a)

    def use_gram() -> tuple[Square, Matrix]:
        weight = keep[..., None].astype(a.dtype)
        lower = backend.run("cholesky", weight * weight.mT * gram + diagonal_matrix(1 - weight[..., 0]))
        return lower, backend.run("solve", lower[..., None, :, :], (weight * a).mT, transpose=False).mT

    return lax.cond(is_accurate, use_gram, lambda: reference.lq(backend, a, keep, graded=False))


def mahalanobis_rows_last(backend: Backend, triangle: Square, x: Vector, mean: Vector, *, inverted: bool) -> Scalar:
    """For rows that `vmap` has put before the axes of the factors."""
    axis = find_row_axis(triangle, get_batch_shape(triangle, x, mean), tuning.MIN_SHARING_VECTORS)
    assert axis is not None
    kernel = functools.partial(backend.run, "squared_mahalanobis", inverted=inverted)
    return apply_with_axis_last(kernel, axis, triangle, x, mean)
