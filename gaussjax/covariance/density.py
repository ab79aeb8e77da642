"""The terms of a Gaussian log density. The defaults need only the interface; a structure may fuse them."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from gaussjax import linalg
from gaussjax.core.pytree import append_batch_axis
from gaussjax.core.shapes import Mask, Matrix, Rows, Scalar, Vector, Weights, check_dense_size
from gaussjax.covariance.base import Covariance
from gaussjax.covariance.protocol import optional_method
from gaussjax.covariance.root import factorize

LOG_2PI = math.log(2 * math.pi)


def combine_log_density(squared_distance: Scalar, log_det: Scalar | int, rank: Scalar | int) -> Scalar:
    """The Gaussian log density from its three terms."""
    return -0.5 * (squared_distance + log_det + rank * LOG_2PI)


@optional_method
def compute_log_density(cov: Covariance, x: Vector, mean: Vector, masked_count: Scalar | int = 0) -> Scalar:
    """log N(x; mean, Σ), where `masked_count` coordinates are the placeholders of `marginalize_masked`."""
    return combine_log_density(cov.squared_mahalanobis(x, mean), cov.log_det(), cov.rank() - masked_count)


@optional_method
def compute_entropy(cov: Covariance) -> Scalar:
    return -combine_log_density(cov.rank(), cov.log_det(), cov.rank())


@optional_method
def sum_squared_mahalanobis(cov: Covariance, x: Rows, mean: Vector, weights: Weights | None) -> Scalar:
    return sum_weighted(append_batch_axis(cov).squared_mahalanobis(x, mean[..., None, :]), weights)


@optional_method
def compute_precision_diagonal(cov: Covariance) -> Vector:
    check_dense_size(cov.dim)
    return _compute_column_distances(cov, jnp.eye(cov.dim, dtype=cov.dtype))


@optional_method
def compute_trace_ratio(cov: Covariance, other: Covariance) -> Scalar:
    """tr(Σ⁻¹ Σ_other), infinite unless the support of Σ contains that of `other`."""
    return compute_trace_ratio_by_root(cov, other)


def compute_trace_ratio_by_root(cov: Covariance, other: Covariance) -> Scalar:
    scale, columns, _ = factorize(other)
    trace = jnp.asarray(0) if columns is None else sum_column_distances(cov, columns)
    if scale is None:
        return trace
    return trace + linalg.sum_last_axis(scale, compute_precision_diagonal(cov), map_fn=multiply_variance)


@optional_method
def sum_column_distances(cov: Covariance, columns: Matrix) -> Scalar:
    """tr(Σ⁻¹ columns columnsᵀ)."""
    return linalg.sum_last_axis(_compute_column_distances(cov, columns))


def _compute_column_distances(cov: Covariance, matrix: Matrix) -> Vector:
    return linalg.map_columns(lambda column: cov.squared_mahalanobis(column, jnp.zeros_like(column)), matrix)


def multiply_variance(scale: Array, precision: Array) -> Array:
    """scale² · precision, and 0 for a coordinate that is exact in both."""
    return scale**2 * jnp.where(jnp.isinf(precision) & (scale == 0), 0, precision)


def sum_weighted(terms: Array, weights: Weights | None) -> Scalar:
    """Sum over the last axis. A term of weight 0 adds nothing, even if it is infinite."""
    return jnp.sum(terms if weights is None else weights * jnp.where((weights == 0) & jnp.isinf(terms), 0, terms), -1)


def count_masked(mask: Mask | None, dtype: Any) -> Scalar | int:
    return 0 if mask is None else linalg.sum_last_axis((~mask).astype(dtype))
