"""LAPACK calls that cannot deadlock."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cpu import tuning


def call_lapack(backend: Backend, routine: Callable[..., Any], *matrices: Array) -> Any:
    """Call a routine of `lax.linalg` on matrices of one batch shape, one at a time where a batch can deadlock."""
    batch_shape = matrices[0].shape[:-2]
    if not tuning.BATCHED_LAPACK_CAN_DEADLOCK or math.prod(batch_shape) <= 1 or backend.device_count > 1:
        return routine(*matrices)
    flat = [m.reshape(math.prod(batch_shape), *m.shape[-2:]) for m in matrices]
    return jax.tree.map(lambda r: r.reshape(batch_shape + r.shape[1:]), lax.map(lambda one: routine(*one), flat))
