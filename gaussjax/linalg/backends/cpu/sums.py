"""Sums and matrix-vector products over a short axis, for which XLA's own are slow."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from gaussjax.core import varying
from gaussjax.core.shapes import Matrix, Scalar, Vector
from gaussjax.linalg.backends import reference
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cpu import tuning
from gaussjax.linalg.backends.cpu.fusion import (
    apply_with_remainder_split,
    insert_optimization_barrier,
    round_up_to_threads,
    store_column_major,
    transpose_reused_rows,
)
from gaussjax.linalg.backends.unrolled import products

MapFn = Callable[..., Array]


def sum_unrolled(backend: Backend, *vectors: Vector, map_fn: MapFn, materialize: bool = False) -> Scalar:
    batch_shape = jnp.broadcast_shapes(*(vector.shape[:-1] for vector in vectors))
    fused, fallback = (
        functools.partial(kernel, backend, map_fn=map_fn) for kernel in (products.sum_unrolled, reference.sum_last_axis)
    )
    vectors = tuple(transpose_reused_rows(backend, vector, batch_shape) for vector in vectors)
    return apply_with_remainder_split(backend, fused, fallback, *vectors, batch_shape=batch_shape, ends_loop=True)


def sum_materialized(backend: Backend, *vectors: Vector, map_fn: MapFn, materialize: bool) -> Scalar:
    """The terms come from one flat loop that threads share evenly, unless XLA's own loop over a long axis is faster."""
    shape = jnp.broadcast_shapes(*(vector.shape for vector in vectors))
    size = math.prod(shape)

    def flatten(vector: Vector) -> Array:
        if vector.size == 1:
            return vector.ravel()
        return jnp.pad(jnp.broadcast_to(vector, shape).ravel(), (0, round_up_to_threads(size) - size))

    sizes = [vector.size for vector in vectors if vector.size > 1]
    # Padding copies each vector, which for a longer axis pays only if there is one.
    is_cheap = set(sizes) == {size} and (
        size == round_up_to_threads(size) or (len(sizes) == 1 and shape[-1] < 2 * tuning.MIN_VECTORIZED_AXIS_LENGTH)
    )
    if (shape[-1] >= tuning.MIN_VECTORIZED_AXIS_LENGTH and not is_cheap) or backend.device_count > 1:
        terms = insert_optimization_barrier(map_fn(*vectors))
    else:
        terms = insert_optimization_barrier(map_fn(*map(flatten, vectors)))[:size].reshape(shape)
    return backend.run("sum_last_axis", terms, map_fn=jnp.positive)


def sum_rolled(_: Backend, *vectors: Vector, map_fn: MapFn, materialize: bool) -> Scalar:
    """For one batch against another, whose terms would take far more memory than both."""
    length = max(vector.shape[-1] for vector in vectors)
    columns = [jnp.moveaxis(jnp.broadcast_to(vector, (*vector.shape[:-1], length)), -1, 0) for vector in vectors]
    zero = jnp.zeros_like(map_fn(*(column[0] for column in columns)))
    return varying.scan(lambda total, entries: (total + map_fn(*entries), None), zero, columns)[0]


def sum_chunks_in_lanes(backend: Backend, chunks: Array) -> Vector:
    """Narrow rows side by side fill the vector lanes."""
    *outer, row_count, dim = chunks.shape
    lanes = tuning.VECTOR_LANES
    partial_sums = chunks.reshape(*outer, row_count // lanes, lanes * dim).sum(-2)
    return reference.sum_chunks(backend, partial_sums.reshape(*outer, lanes, dim))


def matvec_shared(backend: Backend, a: Matrix, x: Vector) -> Vector:
    """The columns become contiguous vectors, and whatever computed them is not repeated for each x."""
    return products.matvec_unrolled(backend, store_column_major(backend, a), x)
