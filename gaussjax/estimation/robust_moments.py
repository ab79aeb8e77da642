"""A location and a scale for each column that outliers do not change."""

import math

import jax.numpy as jnp
import numpy as np

from gaussjax.core.shapes import Mask, Rows, Vector, Weights

_MAX_SAMPLE_ROWS = 512
_QUANTILE_COUNT = 64
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def compute_robust_moments(
    x: Rows, mask: Mask | None, weights: Weights, means: Vector, variances: Vector
) -> tuple[Vector, Vector]:
    """Each column's median, and a variance that grows neither with outliers nor with the distance between clusters.

    The scale is a third of the median non-zero gap between quantiles, times the number of distinct quantiles:
    about the standard deviation for one normal cluster. `variances` is an upper bound on the result. It and
    `means` are used for a column that the sampled rows say nothing about.
    """
    counts = weights[..., None] if mask is None else weights[..., None] * mask
    if x.shape[-2] > _MAX_SAMPLE_ROWS:
        # Trailing rows of weight 0 are padding, which must not change the sample.
        is_used = jnp.any(weights != 0, tuple(range(weights.ndim - 1)))
        row_count = jnp.max(jnp.where(is_used, jnp.arange(1, x.shape[-2] + 1, dtype=jnp.int32), 0))
        steps = np.arange(_MAX_SAMPLE_ROWS, dtype=np.int32)
        positions = jnp.asarray(steps * _GOLDEN_RATIO % 1, x.dtype)  # a constant stride could alias with periodic rows
        indices = jnp.where(row_count > _MAX_SAMPLE_ROWS, (positions * row_count).astype(jnp.int32), steps)
        x, counts = x[..., indices, :], counts[..., indices, :]
    values, counts = jnp.broadcast_arrays(x.mT, counts.mT)
    order = jnp.argsort(values, -1)
    values, cumulative = jnp.take_along_axis(values, order, -1), jnp.take_along_axis(counts, order, -1).cumsum(-1)
    total = cumulative[..., -1:]

    levels = jnp.asarray((np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT, x.dtype)
    ranks = jnp.sum(cumulative[..., None, :] < (levels * total)[..., None], -1, dtype=jnp.int32)
    quantiles = jnp.take_along_axis(values, ranks, -1)
    gaps = jnp.diff(quantiles, axis=-1)
    gap_count = jnp.sum(gaps > 0, -1, dtype=jnp.int32)
    median_index = jnp.minimum(gaps.shape[-1] - gap_count + (gap_count - 1) // 2, gaps.shape[-1] - 1)
    median_gap = jnp.take_along_axis(jnp.sort(gaps, -1), median_index[..., None], -1)[..., 0]
    robust = (median_gap * (gap_count + 1).astype(x.dtype) / 3) ** 2
    # The lower bound keeps the ratio of a variance to its floor, and the floor itself, within the float type's range.
    info = jnp.finfo(x.dtype)
    robust = jnp.maximum(robust, jnp.maximum(variances * info.tiny**0.75, info.tiny / info.eps**2))
    return (
        jnp.where(total[..., 0] > 0, quantiles[..., _QUANTILE_COUNT // 2], means),
        jnp.where(gap_count > 0, jnp.minimum(robust, variances), variances),
    )
