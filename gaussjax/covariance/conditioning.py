"""Marginal and conditional covariances. A structure without its own method is converted to a general one."""

from typing import Any

import jax.numpy as jnp

from gaussjax.core.nan import propagate_nan
from gaussjax.core.selection import Selection
from gaussjax.core.shapes import Mask, Scalar, Vector, check_dense_size
from gaussjax.covariance.algebra import to_general, transform
from gaussjax.covariance.base import Covariance
from gaussjax.covariance.density import compute_log_density, count_masked
from gaussjax.covariance.protocol import optional_method


@optional_method
def marginalize(cov: Covariance, indices: Selection) -> Covariance:
    """The covariance of the selected coordinates."""
    check_dense_size(indices.count)
    positions = jnp.arange(cov.dim, dtype=cov.dtype)
    selected = indices.take_selected(positions)[:, None]  # NaN for invalid traced indices
    return transform(cov, propagate_nan((selected == positions).astype(cov.dtype), selected))


@optional_method
def condition(cov: Covariance, indices: Selection, residual: Vector) -> tuple[Vector, Any]:
    """The shift of the remaining coordinates' mean given the selected ones' `residual`, and their covariance."""
    return to_general(cov).condition(indices, residual)


@optional_method
def marginalize_masked(cov: Covariance, mask: Mask) -> Covariance:
    """The marginal at a fixed shape: each masked coordinate becomes an independent placeholder of variance 1."""
    return to_general(cov).marginalize_masked(mask)


@optional_method
def condition_masked(cov: Covariance, residual: Vector, mask: Mask) -> tuple[Vector, Covariance, Covariance]:
    """The results of `condition` at a fixed shape, and of `marginalize_masked`. `residual` is 0 where masked."""
    return to_general(cov).condition_masked(residual, mask)


@optional_method
def compute_masked_log_density(cov: Covariance, x: Vector, mean: Vector, mask: Mask) -> Scalar:
    """The marginal log density where `mask` is True. `x` and `mean` are 0 elsewhere."""
    return compute_log_density(marginalize_masked(cov, mask), x, mean, count_masked(mask, cov.dtype))
