"""A fixed scrambled Sobol sequence, generated one tile at a time."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax import linalg

_BITS = 23  # of each coordinate, so that float32 holds it exactly


def make_tiles(bound: Array, num_points: int) -> tuple[int, Callable[[Array], Array]]:
    """The tile count and a function from a tile index to its `(d, n)` points, for a `bound` of shape `(..., d)`."""
    point_count = 1 << (int(num_points) - 1).bit_length()
    tile_size = linalg.get_point_tile_size(point_count, math.prod(bound.shape[:-1]))
    base, offsets = _generate_bits(bound.shape[-1], point_count, tile_size)
    dtype = bound.dtype

    def get_tile(index: Array) -> Array:
        return ((base ^ jnp.asarray(offsets)[index][:, None]).astype(dtype) + 0.5) * 2.0**-_BITS

    return len(offsets), get_tile


@functools.cache
def _generate_bits(dim: int, point_count: int, tile_size: int) -> tuple[np.ndarray, np.ndarray]:
    """The first tile of points, and for each tile the XOR mask that maps the first to it."""
    from scipy.stats import qmc  # slow to import, and needed only here

    engine = qmc.Sobol(dim, bits=30, seed=0)
    points = [engine.random(tile_size)]
    for _ in range(point_count // tile_size - 1):  # only the first point of each later tile is needed
        points.append(engine.random(1))
        engine.fast_forward(tile_size - 1)
    bits = (np.concatenate(points) * 2**_BITS).astype(np.int32)
    bits[:, 0] &= -(1 << max(_BITS - point_count.bit_length() + 1, 0))  # the first coordinate at midpoints
    bits[:, 0] |= (1 << _BITS) // (2 * point_count)
    return bits[:tile_size].T.copy(), np.concatenate([bits[:1], bits[tile_size:]]) ^ bits[0]
