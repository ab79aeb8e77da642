"""JAX's default generator in one fused loop. On a CPU its own version makes five passes over memory."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl, threefry_prng_impl

from gaussjax.core.shapes import Shape
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cpu.fusion import insert_optimization_barrier, round_up_to_threads
from gaussjax.linalg.backends.reference import map_keys

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))  # of Threefry-2x32, from Salmon and others (2011)
_KEY_PARITY = np.uint32(0x1BD11BDA)


def draw_unrolled(_: Backend, key_data: Array, *, sampler: Callable[..., Array], shape: Shape, dtype: Any) -> Array:
    size = math.prod(shape)

    def draw_one(key_data: Array) -> Array:
        key = jax.random.wrap_key_data(key_data, impl=_UNROLLED_THREEFRY)
        return insert_optimization_barrier(sampler(key, (round_up_to_threads(size),), dtype))[:size].reshape(shape)

    return map_keys(draw_one, key_data)


def _generate_bits(key: Array, bit_width: int, shape: Shape) -> Array:
    """Threefry-2x32 with its 20 rounds unrolled, as JAX has them on a GPU."""
    keys = key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY
    high, low = keys[0], lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) + keys[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            high += low
            low = (low << rotation | low >> 32 - rotation) ^ high
        high, low = high + keys[group % 3], low + (keys[(group + 1) % 3] + group)
    return high ^ low if bit_width == 32 else high.astype(jnp.uint64) << 32 | low.astype(jnp.uint64)


_UNROLLED_THREEFRY = define_prng_impl(
    key_shape=(2,),
    seed=threefry_prng_impl.seed,
    split=threefry_prng_impl.split,
    fold_in=threefry_prng_impl.fold_in,
    random_bits=_generate_bits,
    name="unrolled_threefry",
    tag="unrolled",
)
