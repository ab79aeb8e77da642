"""Covariances shrunk towards a multiple of the identity, for data with few rows."""

import jax.numpy as jnp

from gaussjax import linalg
from gaussjax.core.annotations import RowsLike, WeightsLike
from gaussjax.core.checks import require
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.shapes import Rows, Scalar, Square, Vector, Weights
from gaussjax.covariance import Dense, sum_weighted
from gaussjax.distributions import Gaussian
from gaussjax.estimation.dataset import require_rows
from gaussjax.moments import Moments, summarize


@operation
def ledoit_wolf(x: RowsLike, *, weights: WeightsLike | None = None) -> Gaussian:
    """Estimate a Gaussian with Ledoit and Wolf's (2004) shrinkage: Σ = (1 − s) S + s (tr S / d) I.

    The result depends on the columns' units.

    Args:
        x: Rows `(..., n, d)`.
        weights: `(..., n)`, how many times each row counts.

    Returns:
        A `Dense` Gaussian.

    Raises:
        ValueError: If `x` is empty or constant in every column.

    Examples:
        >>> print(np.asarray(gj.ledoit_wolf([[1.0, 0.0], [-1.0, 0.0], [0.0, 2.0], [0.0, -2.0]]).variance).round(2))
        [1.21 1.29]
    """
    if isinstance(x, Moments):
        raise ValueError("ledoit_wolf needs the rows, for their fourth moments. With Moments, use gj.oas.")
    count, mean, level, shape = _split_level_and_shape(x, weights, "x")
    fourth = sum_weighted((linalg.squared_norm(x - mean[..., None, :]) / level[..., None]) ** 2, weights) / count
    return _shrink(mean, level, shape, (fourth - jnp.sum(shape**2, (-2, -1))) / count)


@operation
def oas(data: RowsLike | Moments, *, weights: WeightsLike | None = None) -> Gaussian:
    """Estimate a Gaussian with oracle approximating shrinkage (Chen et al., 2010), in scikit-learn's form.

    The result depends on the columns' units.

    Args:
        data: Rows `(..., n, d)`, or their `Moments`.
        weights: `(..., n)`, how many times each row counts.

    Returns:
        A `Dense` Gaussian.

    Raises:
        ValueError: If `data` is empty or constant in every column.

    Examples:
        >>> print(np.asarray(gj.oas([[1.0, 0.0], [-1.0, 0.0], [0.0, 2.0], [0.0, -2.0]]).variance).round(2))
        [1.25 1.25]
    """
    count, mean, level, shape = _split_level_and_shape(data, weights, "data")
    return _shrink(mean, level, shape, (jnp.sum(shape**2, (-2, -1)) + mean.shape[-1] ** 2) / (count + 1))


def _split_level_and_shape(
    data: Rows | Moments, weights: Weights | None, name: str
) -> tuple[Scalar, Vector, Scalar, Square]:
    """The sample covariance as its mean variance times a matrix whose squares cannot overflow."""
    count, mean, covariance = summarize(data, weights, name)
    level = linalg.diagonal(covariance).mean(-1)
    is_valid = require_rows(count, name) & require(level != 0, name, "is constant in every column")
    return count, set_nan_unless(is_valid, mean), level, covariance / level[..., None, None]


def _shrink(mean: Vector, level: Scalar, shape: Square, error: Scalar) -> Gaussian:
    """Shrink by the fraction of the squared distance to the target that sampling `error` explains."""
    identity = jnp.eye(mean.shape[-1], dtype=mean.dtype)
    distance = jnp.sum((shape - identity) ** 2, (-2, -1))
    intensity = jnp.where(error >= distance, 1, error / jnp.where(distance == 0, 1, distance))[..., None, None]
    return Gaussian.from_broadcast_leaves(
        mean, Dense.from_scatter((1 - intensity) * shape + intensity * identity).rescale(jnp.sqrt(level))
    )
