"""The Cholesky factor of a matrix whose eigenvalues are clipped from below."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax.core.custom_rules import call_with_rule
from gaussjax.core.modes import standard_promotion
from gaussjax.core.shapes import Square, Vector
from gaussjax.linalg.arrays import diagonal, diagonal_matrix
from gaussjax.linalg.cholesky import cholesky
from gaussjax.linalg.lq import lq
from gaussjax.linalg.products import matmul
from gaussjax.linalg.spectral import eigh, principal_axes
from gaussjax.linalg.sums import safe_sqrt
from gaussjax.linalg.triangular import invert


@jax.custom_jvp
def floored_cholesky(scatter: Square, floor: Vector) -> tuple[Square, Array]:
    """The factor of the most likely covariance that is at least diag(floor), and whether that bound is active."""
    unit = jnp.sqrt(floor)[..., None]
    scaled, lower = scatter / unit / unit.mT, cholesky(scatter)
    is_above = ~jnp.isnan(cholesky(scaled - jnp.eye(unit.shape[-2], dtype=unit.dtype))[..., 0, 0] + lower[..., 0, 0])

    def clip_eigenvalues() -> tuple[Square, Array]:
        variances, axes = eigh(scaled)
        root = axes * jnp.sqrt(jnp.maximum(variances, 1))[..., None, :]
        return jnp.where(is_above[..., None, None], lower, unit * lq(root)[0]), ~is_above & (variances[..., 0] < 2)

    return lax.cond(is_above.all(), lambda: (lower, ~is_above), clip_eigenvalues)


@floored_cholesky.defjvp
@standard_promotion()
def _apply_floored_cholesky_jvp(
    primals: tuple[Square, Vector], tangents: tuple[Square, Vector]
) -> tuple[tuple[Square, Array], tuple[Square, Any]]:
    """The Daleckii-Krein formula for max(eigenvalue, 1), then the derivative of a Cholesky factor."""

    def rescale(scatter: Square, floor: Vector) -> tuple[Square, Array]:
        unit = jnp.sqrt(floor)[..., None]
        return scatter / unit / unit.mT, unit

    lower, at_floor = call_with_rule(floored_cholesky, *primals)
    (scaled, unit), (d_scaled, d_unit) = jax.jvp(rescale, primals, tangents)
    squares, axes = principal_axes(scaled)
    values = safe_sqrt(squares)
    row, column = values[..., None], values[..., None, :]
    straddles = (row > 1) != (column > 1)
    quotient = (jnp.maximum(row, 1) - jnp.maximum(column, 1)) / jnp.where(straddles, row - column, 1)
    slopes = jnp.where(straddles, quotient, (row > 1).astype(row.dtype))
    whitened_axes = matmul(invert(lower / unit), axes)
    change = slopes * matmul(matmul(axes.mT, d_scaled), axes)
    change = matmul(matmul(whitened_axes, change), whitened_axes.mT)
    triangle = jnp.tril(change) - diagonal_matrix(diagonal(change)) / 2
    d_lower = matmul(lower, triangle) + lower * (d_unit / unit)
    return (lower, at_floor), (d_lower, np.zeros(at_floor.shape, jax.dtypes.float0))
