"""The first two moments of many rows, summed so that float32 keeps its digits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax.core.shapes import Matrix, Rows, Scalar, Square, Vector, Weights, is_at_least
from gaussjax.linalg.arrays import count_matrices, diagonal, einsum, replace_zeros, xla_matmul
from gaussjax.linalg.cholesky import cholesky
from gaussjax.linalg.dispatch import Operation, count_devices, tuning
from gaussjax.linalg.materialize import materialize
from gaussjax.linalg.products import gram
from gaussjax.linalg.row_tiles import sum_over_tiles
from gaussjax.linalg.tiling import split_into_chunks

_SAMPLED_ROWS = 256  # for a first estimate of the mean
_MAX_UNREFINED_ROWS = 8  # so short a sum is accurate as it is
_LOW_PART_CHUNK_ROWS = 128
_MAX_SUMMATION_ERROR = 1024  # in eps: a chunk of equal terms, as in one-hot columns, rounds the same way each time


def compute_row_moments(x: Rows, weights: Weights | None, full: bool) -> tuple[Scalar, Vector, Array]:
    """The total weight, the mean, and the centred second moments (only their diagonal unless `full`)."""
    row_count = x.shape[-2]
    if weights is None:
        count = jnp.asarray(row_count, x.dtype)
    else:
        count = _sum_chunks(_split_rows(weights[..., None], x))[..., 0]
    divisor = replace_zeros(count)
    # Any point near the mean will do to centre on, since `center_moments` takes the last step.
    if weights is None and is_at_least(row_count, tuning.CHUNK_ROWS + 1):
        origin = x[..., np.random.default_rng(0).integers(row_count, size=_SAMPLED_ROWS), :].mean(-2)
    else:
        origin = _sum_mapped_rows(jnp.positive, x, weights, False)[0] / divisor[..., None]
    origin = lax.stop_gradient(origin)
    shift, second = center_moments(
        *_sum_mapped_rows(lambda rows: rows - origin[..., None, :], x, weights, full), divisor
    )
    # What is left of a constant column is a rounding of the origin's own error.
    varies = ~((diagonal(second) if full else second) < 1e-3 * shift**2)
    second *= varies[..., None] & varies[..., None, :] if full else varies
    mean = origin + shift
    if full and x.shape[-1] > 1 and is_at_least(row_count, _MAX_UNREFINED_ROWS + 1):
        operands = (mean, shift - (mean - origin), divisor, x, *(() if weights is None else (weights,)))
        second = _refine_covariance(second, *lax.stop_gradient(operands))
    return jnp.broadcast_to(count, shift.shape[:-1]), mean, second


def _compute_refined_covariance(
    covariance: Square, mean: Vector, mean_error: Vector, count: Scalar, x: Rows, weights: Weights | None = None
) -> Square:
    """`covariance`, summed again if it is so near singular that summation error could change its rank."""
    variances, identity = diagonal(covariance), jnp.eye(x.shape[-1], dtype=x.dtype)
    margin = jnp.where(variances == 0, -1, _MAX_SUMMATION_ERROR * jnp.finfo(x.dtype).eps * variances)
    is_near_singular = jnp.isnan(cholesky(covariance - identity * margin[..., None])[..., :1, :1])

    def sum_tile(multiplicity: Weights, x: Array, weights: Array | None) -> Square:
        factor = jnp.sqrt(multiplicity if weights is None else multiplicity * jnp.moveaxis(weights, 0, -1))[..., None]
        return _compute_split_gram(factor * (jnp.moveaxis(x, 0, -2) - mean[..., None, :]))

    def sum_again() -> Square:
        rows = jnp.moveaxis(x, -2, 0), None if weights is None else jnp.moveaxis(weights, -1, 0)
        second = sum_over_tiles(
            sum_tile, jnp.ones(x.shape[-2], x.dtype), *rows, row_size=mean.size, min_rows=8 * x.shape[-1]
        )
        refined = center_moments(mean_error * count[..., None], second, count)[1]
        varies = diagonal(covariance) > 0
        return jnp.where(is_near_singular & varies[..., None] & varies[..., None, :], refined, covariance)

    return lax.cond(is_near_singular.any(), sum_again, lambda: covariance)


def _compute_split_gram(rows: Rows) -> Square:
    """rowsᵀ rows to about one rounding, by the error-free splitting of Ozaki et al. (2012).

    The high parts are multiples of a power of two so coarse that their products and all partial sums are exact.
    """
    norms = jnp.sqrt(jnp.sum(rows**2, -2, keepdims=True))
    quantum = jnp.ldexp(jnp.ones_like(norms), jnp.frexp(norms)[1] - (jnp.finfo(rows.dtype).nmant - 1) // 2)
    high = jnp.round(rows / quantum) * quantum
    max_rows = max(_LOW_PART_CHUNK_ROWS, rows.shape[-1])
    low, both = (split_into_chunks(part, max_rows, tuning.CHUNK_ALIGNMENT, 1) for part in (rows - high, rows + high))
    cross = materialize(einsum("...ni,...nj->...ij", low, both)).sum((-4, -3))
    return einsum("...ni,...nj->...ij", high, high) + (cross + cross.mT) / 2


_refine_covariance = Operation("refine_covariance", (2, 1, 1, 0, 2, 1), _compute_refined_covariance)
_refine_covariance.define_jvp(lambda primals, tangents: (_refine_covariance(*primals), tangents[0]))


def _sum_mapped_rows(
    function: Callable[[Rows], Rows], x: Rows, weights: Weights | None, full: bool
) -> tuple[Vector, Array]:
    # A batch would be copied, to put its rows first.
    if count_matrices(x) == 1 and is_at_least(x.size * x.dtype.itemsize, tuning.MAX_CENTRED_BYTES):
        return sum_rows_in_tiles(function, x, weights, full=full)
    return _sum_rows(function(x), weights, full)


def sum_rows_in_tiles(
    function: Callable[[Rows], Rows], x: Rows, weights: Weights | None, *, full: bool = True
) -> tuple[Vector, Array]:
    """Σ w z and Σ w z zᵀ for z = function(x), which is only ever held for one tile of rows."""

    def sum_tile(multiplicity: Weights, x: Array, weights: Array | None) -> tuple[Vector, Array]:
        tile = multiplicity[:, None] * function(jnp.moveaxis(x, 0, -2))
        return _sum_rows(tile, None if weights is None else jnp.moveaxis(weights, 0, -1), full)

    rows = jnp.moveaxis(x, -2, 0), None if weights is None else jnp.moveaxis(weights, -1, 0)
    row_size = jax.eval_shape(function, x[..., :1, :]).size
    min_rows = 8 * x.shape[-1] if full else 1  # or adding up the tiles' matrices costs as much as making them
    return sum_over_tiles(sum_tile, jnp.ones(x.shape[-2], x.dtype), *rows, row_size=row_size, min_rows=min_rows)


def _sum_rows(x: Rows, weights: Weights | None, full: bool) -> tuple[Vector, Array]:
    right = _split_rows(x, x)
    right = materialize(right) if right.shape[-3] > 1 else right
    left = right if weights is None else materialize(_split_rows(weights[..., None], x) * right)
    if not full:
        return _sum_chunks(left), _sum_chunks(left * right)
    # Short products side by side take half the time of one long one, and lose fewer digits.
    return _sum_chunks(left), materialize(einsum("...ni,...nj->...ij", left, right)).sum((-4, -3))


def _split_rows(rows: Rows, like: Rows) -> Array:
    max_rows = max(tuning.CHUNK_ROWS, 8 * like.shape[-1])
    return split_into_chunks(rows, max_rows, tuning.CHUNK_ALIGNMENT, count_devices(like))


def _transpose_sum(cotangent: Vector, chunks: Any) -> Array:
    return jnp.broadcast_to(cotangent[..., None, None, None, :], chunks.shape)


_sum_chunks = Operation("sum_chunks", 4)
_sum_chunks.define_jvp(lambda primals, tangents: (_sum_chunks(*primals), _sum_chunks(*tangents)))
_sum_chunks.define_transpose(_transpose_sum)


def sum_centered_rows(x: Rows, center: Vector, weights: Weights, full: bool) -> tuple[Vector, Array]:
    """Σ w r and Σ w r rᵀ (only its diagonal unless `full`) over one tile, with r = x − center."""
    # With the rows last and one side left uncentred, all the centres share one product.
    residual = materialize(x.mT, row_major=True) - center[..., None]
    weighted = materialize(weights[..., None, :] * residual)
    first = weighted.sum(-1)
    if not full:
        return first, jnp.sum(weighted * residual, -1)
    return first, xla_matmul(weighted, x) - first[..., None] * center[..., None, :]


def sum_grams(roots: Matrix, weights: Weights) -> Square:
    """Σ w R Rᵀ over one tile `(..., n, d, r)`. One long product copies the roots, which pays if they are thin."""
    if 4 * roots.shape[-1] < roots.shape[-2]:
        return einsum("...nir,...njr->...ij", weights[..., None, None] * roots, roots)
    return materialize(weights[..., None, None] * gram(roots)).sum(-3)


def center_moments(first: Vector, second: Array, count: Scalar) -> tuple[Vector, Array]:
    """From sums about a point near the mean: the step to the mean, and the moments about it."""
    shift = first / count[..., None]
    if second.ndim == first.ndim:
        return shift, second / count[..., None] - shift**2
    return shift, (second + second.mT) / (2 * count[..., None, None]) - shift[..., None] * shift[..., None, :]
