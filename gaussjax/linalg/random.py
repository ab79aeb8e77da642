"""Random numbers in bulk."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from gaussjax.core.shapes import Shape
from gaussjax.linalg.dispatch import Operation

# A back end may generate the bits in a way of its own only under JAX's default settings.
_DEFAULT_SETTINGS = {
    "jax_debug_key_reuse": False,
    "jax_legacy_random_uniform": True,
    "jax_random_normal_mode": "low",
    "jax_threefry_partitionable": True,
}

_draw = Operation("draw", 1)


def draw(sampler: Callable[..., Array], key: Array, shape: Shape, dtype: Any) -> Array:
    """The numbers of `sampler(key, shape, dtype)`, bit for bit, for `jax.random.normal` or `jax.random.uniform`."""
    is_default = all(getattr(jax.config, name, value) == value for name, value in _DEFAULT_SETTINGS.items())
    is_one_key = jax.random.key_impl(key) == "threefry2x32" and jax.random.key_data(key).ndim == 1
    if is_default and is_one_key and all(isinstance(size, int) for size in shape):
        return _draw(jax.random.key_data(key), sampler=sampler, shape=shape, dtype=dtype)
    return sampler(key, shape, dtype)
