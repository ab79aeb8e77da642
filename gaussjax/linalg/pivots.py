"""The tests that every Cholesky kernel applies, so that all of them accept the same matrices."""

import jax.numpy as jnp
from jax import Array

from gaussjax.core.shapes import Square
from gaussjax.linalg.arrays import diagonal

_MIN_PIVOT_ROUNDINGS = 4  # of its diagonal entry


def is_mirrored(entry: Array, mirror: Array, row_scale: Array, column_scale: Array) -> Array:
    # Wide enough for a matrix that was inverted, or computed in float32 and widened.
    return jnp.abs(entry - mirror) <= row_scale * (column_scale * (1e-3 if entry.dtype == jnp.float32 else 1e-5))


def find_mirrored_entries(matrix: Square) -> Array:
    scale = jnp.sqrt(jnp.abs(diagonal(matrix)))
    return is_mirrored(matrix, matrix.mT, scale[..., None], scale[..., None, :])


def is_resolved(squared_pivot: Array, entry: Array) -> Array:
    """Whether it exceeds the rounding error of the diagonal entry that it came from."""
    return squared_pivot > _MIN_PIVOT_ROUNDINGS * jnp.finfo(entry.dtype).eps * entry
