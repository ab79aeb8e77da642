"""An ordered selection of coordinates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax.core.checks import is_traced, require
from gaussjax.core.pytree import Pytree


class Selection(Pytree):
    """`count` selected coordinates. `order` lists them and then the remaining ones, or is None for a prefix.

    The order is an array, so new indices do not recompile; a prefix needs only slices.
    """

    _children = ("order",)
    _static = ("count",)
    order: Array | None
    count: int

    def __init__(self, indices: Any, dim: int) -> None:
        if isinstance(indices, slice):
            indices = range(dim)[indices]
        traced = is_traced(indices)
        selected = jnp.atleast_1d(jnp.asarray(indices)) if traced else np.atleast_1d(indices)
        if selected.ndim != 1 or (selected.size and selected.dtype.kind not in "iu"):
            raise ValueError(
                f"indices must be a flat sequence of integers, but has shape {selected.shape} and type "
                f"{selected.dtype}. For a boolean mask, use condition_masked or log_prob(x, mask)."
            )
        self._store((_compute_traced_order if traced else _compute_static_order)(selected, dim), len(selected))

    def take_selected(self, x: Array, axis: int = -1) -> Array:
        return self._take(x, 0, self.count, axis)

    def take_remaining(self, x: Array, axis: int = -1) -> Array:
        return self._take(x, self.count, x.shape[axis], axis)

    def _take(self, x: Array, start: int, stop: int, axis: int) -> Array:
        if self.order is None:
            return lax.slice_in_dim(x, start, stop, axis=axis)
        return jnp.take(x, self.order[start:stop], axis=axis, mode="fill")


def _compute_static_order(selected: Any, dim: int) -> np.ndarray | None:
    selected = selected.astype(np.int64)
    outside = selected[(selected < -dim) | (selected >= dim)]
    if outside.size:
        raise ValueError(f"indices holds {outside[0]}, out of range for dimension {dim}. Use 0 to {dim - 1}.")
    selected %= dim
    counts = np.bincount(selected, minlength=dim)
    if counts.max() > 1:
        raise ValueError(f"indices has coordinate {counts.argmax()} repeated. List each coordinate once.")
    if np.array_equal(selected, np.arange(len(selected))):
        return None
    return np.concatenate([selected, np.flatnonzero(counts == 0)]).astype(np.int32)


def _compute_traced_order(selected: Any, dim: int) -> jax.Array:
    counts = jnp.zeros(dim, int).at[selected].add(1, mode="drop")
    is_valid = require(jnp.sum(counts > 0) == len(selected), "indices", "are repeated or out of range")
    order = jnp.concatenate([selected % dim, jnp.flatnonzero(counts == 0, size=dim - len(selected))])
    return jnp.where(is_valid, order, dim)  # reading past the end gives NaN
