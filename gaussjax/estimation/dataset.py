"""What estimators need from a data set, and the checks that it can support a model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from gaussjax import linalg
from gaussjax.core.checks import require, validate_rows
from gaussjax.core.shapes import Mask, Matrix, Rows, Scalar, Vector, Weights, check_count
from gaussjax.covariance import Covariance, factor_scatter
from gaussjax.covariance.scatter import find_degenerate_columns
from gaussjax.estimation.loop import Fit, map_over_batch
from gaussjax.estimation.robust_moments import compute_robust_moments
from gaussjax.moments import Moments, summarize


def compute_centered_root(data: Rows | Moments, weights: Weights | None = None) -> tuple[Scalar, Vector, Matrix]:
    """The count, the mean and a root of the sample covariance. Fewer rows than columns make no d × d array."""
    if isinstance(data, Moments) or data.ndim < 2 or data.shape[-2] >= data.shape[-1]:
        count, mean, covariance = summarize(data, weights)
        return count, mean, factor_scatter(covariance)
    count, mean, _ = summarize(data, weights, correlated=False)
    x, weights = validate_rows(data, None, weights, "data")
    share = (jnp.ones((), x.dtype) if weights is None else weights) / count[..., None]
    return count, mean, (x - mean[..., None, :]).mT * linalg.safe_sqrt(share)[..., None, :]


def compute_column_moments(x: Rows, mask: Mask | None, weights: Weights | None) -> tuple[Vector, Vector, Vector]:
    """The count, mean and variance of what was observed in each column."""
    if mask is None:
        count, mean, variance = linalg.compute_row_moments(x, weights, False)
        return jnp.broadcast_to(count[..., None], mean.shape), mean, variance
    observed = jnp.broadcast_to(mask, x.shape) * (jnp.ones((), x.dtype) if weights is None else weights[..., None])
    count, mean, variance = linalg.compute_row_moments(x.mT[..., None], observed.mT, False)
    return count, mean[..., 0], variance[..., 0]


def require_rows(count: Scalar, name: str = "data") -> Array:
    return require(count != 0, name, "is empty: it has no rows, or their weights are all zero")


def require_varying_columns(variances: Vector, structure: type[Covariance], name: str = "data") -> Array:
    """Would every coordinate of `structure` get a positive variance?"""
    is_valid = ~find_degenerate_columns(structure, variances)
    remedy = "Drop that column, or use gj.mle(data, gj.Semidefinite)."
    return require(is_valid, f"{name} column", "is constant, so its variance is zero", remedy).all(-1)


def check_enough_rows(data: Rows | Moments) -> None:
    """For a full covariance."""
    if not isinstance(data, Moments) and data.ndim >= 2 and data.shape[-2] <= data.shape[-1]:
        raise ValueError(
            f"data has {data.shape[-2]} rows for {data.shape[-1]} columns, so a full covariance is singular: it "
            "needs more rows than columns. Use gj.Diagonal, gj.Semidefinite, gj.ledoit_wolf or gj.ppca."
        )


def check_rank(rank: int, dim: int) -> None:
    check_count(rank, "rank")
    if rank >= dim:
        raise ValueError(f"rank must be below the number of columns, {dim}, but is {rank}. For full rank use gj.Dense.")


class Dataset(NamedTuple):
    """Checked rows minus `center`, so that float32 resolves the spread.

    With `robust`, `center` is the median and `robust_variances` ignores outliers; otherwise both are plain moments.
    """

    x: Rows
    mask: Mask | None
    weights: Weights
    center: Vector
    variances: Vector
    robust_variances: Vector
    is_valid: Array

    @classmethod
    def from_rows(
        cls,
        x: Rows,
        mask: Mask | None,
        weights: Weights | None,
        structure: type[Covariance],
        name: str,
        robust: bool = False,
    ) -> "Dataset":
        x, weights = validate_rows(x, mask, weights, name)
        counts, center, variances = compute_column_moments(x, mask, weights)
        is_valid = require_rows(counts.sum(-1), name)
        is_valid &= require(counts != 0, f"{name} column", "is empty: it is never observed", "Drop that column.").all(
            -1
        )
        is_valid &= require_varying_columns(variances, structure, name)
        weights = jnp.ones_like(x[..., 0]) if weights is None else weights
        mask = None if mask is None else jnp.broadcast_to(mask, x.shape)
        robust_variances = variances
        if robust:
            center, robust_variances = compute_robust_moments(x, mask, weights, center, variances)
        x = x - center[..., None, :]
        return cls(
            x if mask is None else jnp.where(mask, x, 0), mask, weights, center, variances, robust_variances, is_valid
        )

    def fit_each(self, fit: Callable[..., Fit], **others: tuple[Any, int]) -> Fit:
        """Call `fit(data, *others)` on each data set of the batch."""

        def fit_one(**given: Any) -> Fit:
            data = Dataset(*(given.pop(field) for field in self._fields))
            return fit(data, **given)

        events = (2, 2, 1, 1, 1, 1, 0)
        return map_over_batch(fit_one, **dict(zip(self._fields, zip(self, events, strict=True), strict=True)), **others)
