"""Work along a short last batch axis, such as a mixture's components, for many rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core.shapes import is_at_least
from gaussjax.linalg.dispatch import tuning
from gaussjax.linalg.sums import map_elementwise, max_last_axis, sum_last_axis


def map_components(function: Callable[..., Array], tree: Any, axis: int, *vectors: Any, working_size: int) -> Array:
    """`function(tree, *vectors)` along the last batch axis of the leaves, which is shared where its size is 1.

    `working_size` is the number of elements that one call works on. Large calls run in turn, to bound the memory.
    """
    leaves = jax.tree.leaves(tree)
    count = max(leaf.shape[axis] for leaf in leaves)
    limits = [tuning.MAX_COMPONENT_ELEMENTS, *(leaf.size for leaf in leaves)]
    if not all(is_at_least(working_size * count, limit + 1) for limit in limits):
        return function(tree, *jax.tree.map(lambda vector: vector[..., None, :], vectors))
    apply_one = jax.checkpoint(lambda index: function(get_component(tree, index, axis), *vectors))
    return jnp.moveaxis(lax.map(apply_one, jnp.arange(count)), 0, -1)


def get_component(tree: Any, index: Array, axis: int) -> Any:
    return jax.tree.map(
        lambda leaf: leaf.squeeze(axis) if leaf.shape[axis] == 1 else jnp.take(leaf, index, axis, mode="clip"),
        tree,
    )


def log_sum_exp(x: Array) -> Array:
    """Over the last axis."""
    peak = max_last_axis(x)
    peak = jnp.where(jnp.isinf(peak), 0, peak)
    return map_elementwise(_add_log, peak, sum_last_axis(x, peak[..., None], map_fn=_exp_difference))


def _exp_difference(x: Array, peak: Array) -> Array:
    return jnp.exp(x - peak)


def _add_log(peak: Array, total: Array) -> Array:
    return peak + jnp.log(total)
