"""Launching the scalar algorithms. Each entry is a `(..., 1, 1)` slice, so a result fuses into whatever reads it."""

import functools

import jax.numpy as jnp

from gaussjax.core.shapes import Matrix, Scalar, Square, Vector
from gaussjax.linalg.arrays import get_batch_shape, split_axis
from gaussjax.linalg.backends import reference
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cpu.fusion import (
    apply_with_remainder_split,
    transpose_reused_rows,
)
from gaussjax.linalg.backends.unrolled import cholesky, triangular
from gaussjax.linalg.backends.unrolled.entries import EntryMatrix, EntryVector


def _unpack_vector(x: Vector) -> EntryVector:
    return [entry[..., None] for entry in split_axis(x, -1)]  # sliced first, so that an earlier slice merges with these


def _unpack_matrix(matrix: Square, lower_only: bool = True) -> EntryMatrix:
    indices = range(matrix.shape[-1])
    return [[None if lower_only and j > i else matrix[..., i : i + 1, j : j + 1] for j in indices] for i in indices]


def cholesky_unrolled(backend: Backend, matrix: Square) -> Square:
    def factor(matrix: Square) -> Square:
        lower = cholesky.compute_cholesky(_unpack_matrix(matrix, lower_only=False))
        zero = jnp.zeros_like(lower[0][0])
        return jnp.concatenate([jnp.concatenate([zero if e is None else e for e in row], -1) for row in lower], -2)

    return apply_with_remainder_split(backend, factor, factor, matrix, batch_shape=matrix.shape[:-2])


def solve_unrolled(_: Backend, lower: Square, x: Vector, *, transpose: bool) -> Vector:
    x = jnp.broadcast_to(x, (*get_batch_shape(lower, x), x.shape[-1]))
    return jnp.concatenate(triangular.solve_triangular(_unpack_matrix(lower), _unpack_vector(x), transpose), -1)[
        ..., 0, :
    ]


def _compute_log_abs_det(lower: Square) -> Scalar:
    return triangular.compute_log_abs_det(_unpack_matrix(lower))[..., 0, 0]


def log_abs_det_unrolled(backend: Backend, lower: Square) -> Scalar:
    kernel = _compute_log_abs_det
    return apply_with_remainder_split(backend, kernel, kernel, lower, batch_shape=lower.shape[:-2])


def _compute_distance(triangle: Matrix, x: Vector, mean: Vector, inverted: bool = False) -> Scalar:
    entries = _unpack_matrix(triangle), _unpack_vector(x), _unpack_vector(mean)
    return triangular.compute_squared_mahalanobis(*entries, inverted)[..., 0, 0]


def mahalanobis_unrolled(backend: Backend, triangle: Square, x: Vector, mean: Vector, *, inverted: bool) -> Scalar:
    batch_shape = get_batch_shape(triangle, x, mean)
    fused = functools.partial(_compute_distance, inverted=inverted)
    fallback = functools.partial(reference.squared_mahalanobis, backend, inverted=inverted)
    x = transpose_reused_rows(backend, x, batch_shape)
    return apply_with_remainder_split(
        backend, fused, fallback, triangle, x, mean, batch_shape=batch_shape, ends_loop=True
    )


def mahalanobis_plus_log_det_unrolled(backend: Backend, lower: Square, x: Vector, mean: Vector) -> Scalar:
    """One loop, so that a factorisation that fuses into it runs once."""

    def fused(lower: Square, x: Vector, mean: Vector) -> Scalar:
        return _compute_distance(lower, x, mean) + 2 * _compute_log_abs_det(lower)

    fallback = backend.decompositions["mahalanobis_plus_log_det"]
    return apply_with_remainder_split(
        backend, fused, fallback, lower, x, mean, batch_shape=lower.shape[:-2], ends_loop=True
    )
