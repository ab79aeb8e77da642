"""NaN propagation. A failure is added to a result as NaN and a success as 0, which fuses into any loop."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def fill_where(condition: Array, value: float, dtype: Any) -> Array:
    """`value` where `condition` holds and 0 elsewhere. Two Python numbers in `jnp.where` would give float64."""
    return jnp.where(condition, jnp.asarray(value, dtype), 0)


def set_nan_unless(valid: Array, tree: Any) -> Any:
    """Set to NaN the batch elements of `tree` where `valid`, which spans its leading axes, is False."""

    def set_nan(leaf: Array) -> Array:
        return leaf + fill_where(~valid.reshape(valid.shape + (1,) * (leaf.ndim - valid.ndim)), jnp.nan, leaf.dtype)

    return jax.tree.map(set_nan, tree)


def propagate_nan(x: Array, source: Array) -> Array:
    """`x`, broadcast against `source` and NaN wherever `source` is NaN or infinite."""
    return x + 0 * lax.stop_gradient(source)
