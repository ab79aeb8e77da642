"""Array helpers that the operations and the back ends share. None depends on a platform or a threshold."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core.nan import propagate_nan, set_nan_unless
from gaussjax.core.shapes import Matrix, Shape, Square, Vector

einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)


def xla_matmul(a: Matrix, b: Matrix) -> Matrix:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def xla_matvec(a: Matrix, x: Vector) -> Vector:
    return einsum("...ik,...k->...i", a, x)


def sum_terms(terms: Iterable[Array | None]) -> Any:
    """The sum, in which None stands for zero; None if there is no other term."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def subtract_terms(minuend: Array | None, terms: Iterable[Array | None]) -> Any:
    """`minuend - sum_terms(terms)`, in which None stands for zero."""
    total = sum_terms(terms)
    if total is None:
        return minuend
    return -total if minuend is None else minuend - total


def split_axis(x: Array, axis: int) -> list[Array]:
    """Slices of width 1. XLA simplifies these against a preceding `concatenate`, but not against `stack`."""
    return [lax.slice_in_dim(x, i, i + 1, axis=axis) for i in range(x.shape[axis])]


def diagonal(matrix: Square) -> Vector:
    dim = matrix.shape[-1]
    return lax.slice_in_dim(matrix.reshape(*matrix.shape[:-2], dim * dim), 0, None, dim + 1, axis=-1)


def diagonal_matrix(entries: Vector) -> Square:
    return jnp.where(jnp.eye(entries.shape[-1], dtype=bool), entries[..., None], 0)


def is_invertible(triangle: Square) -> Array:
    return jnp.all(diagonal(triangle) != 0, -1)


def map_columns(function: Callable[[Vector], Array], matrix: Matrix) -> Matrix:
    """Apply a function of vectors to each column of a matrix."""
    return jax.vmap(function, in_axes=-1, out_axes=-1)(matrix)


def concatenate(arrays: list[Array], axis: int, event_ndim: int = 2) -> Array:
    """Concatenate along an event axis, broadcasting the batch axes."""
    batch_shape = jnp.broadcast_shapes(*(a.shape[:-event_ndim] for a in arrays))
    return jnp.concatenate([jnp.broadcast_to(a, batch_shape + a.shape[-event_ndim:]) for a in arrays], axis)


def compute_residual(x: Array, mean: Array) -> Array:
    """x − mean, but NaN for an infinite x. A separate pass for that would cost as much as a distance."""
    return propagate_nan(x, x) - mean


def replace_zeros(x: Array) -> Array:
    """1 in place of each 0, for a divisor or an argument of `log`."""
    return jnp.where(x == 0, 1, x)


def safe_reciprocal(x: Array) -> Array:
    """1/x, and 0 for 0."""
    return jnp.where(x == 0, 0, 1 / replace_zeros(x))


def validate_pivot(pivot: Array) -> Array:
    """NaN in place of a zero pivot."""
    return set_nan_unless(pivot != 0, pivot)


def log_abs_pivot(pivot: Array) -> Array:
    return jnp.log(jnp.abs(validate_pivot(pivot)))


def count_matrices(matrices: Array) -> int:
    return math.prod(matrices.shape[:-2])


def get_batch_shape(matrix: Matrix, *vectors: Vector) -> Shape:
    return jnp.broadcast_shapes(matrix.shape[:-2], *(vector.shape[:-1] for vector in vectors))


def spans_batch(matrices: Array, *others: Array) -> bool:
    """Whether `matrices` has the full batch shape, so that no matrix is shared."""
    return matrices.shape[:-2] == jnp.broadcast_shapes(*(m.shape[:-2] for m in (matrices, *others)))


def join_blocks(a: Matrix, b: Matrix, c: Matrix) -> Matrix:
    """[[a, b], [c, 0]]."""
    zeros = jnp.zeros((c.shape[-2], b.shape[-1]), c.dtype)
    return concatenate([concatenate([a, b], -1), concatenate([c, zeros], -1)], -2)


def split_blocks(lower: Square, size: int, axis: int = -2) -> tuple[Square, Matrix, Square]:
    """The three non-zero blocks of a triangle whose rows lie along `axis`, the first with `size` rows."""
    top, bottom = jnp.split(lower, [size], axis)
    left, right = jnp.split(bottom, [size], axis + 1)
    return jnp.split(top, [size], axis + 1)[0], left, right


def find_row_axis(triangle: Square, batch_shape: Shape, min_size: int) -> int | None:
    """The longest batch axis that shares `triangle`, if it has `min_size` elements and is not already innermost."""
    pairs = zip(batch_shape, triangle.shape, strict=False)
    sizes = [size if own == 1 and isinstance(size, int) else 0 for size, own in pairs]
    if max(sizes, default=0) < min_size:
        return None
    axis = sizes.index(max(sizes))
    return None if math.prod(batch_shape[axis + 1 :]) == 1 else axis


def apply_with_axis_last(function: Callable[..., Array], axis: int, matrix: Matrix, *vectors: Vector) -> Array:
    """Move a batch axis last for a function with a scalar result, so that it sees one long loop or matrix."""
    return jnp.moveaxis(function(*(jnp.moveaxis(a, axis, matrix.ndim - 3) for a in (matrix, *vectors))), -1, axis)
