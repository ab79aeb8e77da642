"""Choices between algorithms that are made once for a whole batch."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gaussjax.linalg.dispatch import Backend, Operation, branch_by_platform

_all = Operation("all_in_batch", 0, lambda condition: jnp.all(condition, keepdims=True))


def branch_on_batch(condition: Array, if_all: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`lax.cond` on whether `condition` holds everywhere, the axes of `vmap` included, so that one branch runs."""
    return lax.cond(_all(condition).reshape(()), if_all, otherwise)


def branch_by_time_parallelism(
    function: Callable[..., Any], step_count: int, dim: int, batch_size: int, *args: Any
) -> Any:
    """`function(is_parallel, *args)`, as the platform prefers for `batch_size` recursions on `dim` × `dim` matrices."""

    def prefers_parallel(backend: Backend) -> bool:
        return isinstance(batch_size, int) and backend.prefers_parallel_scan(step_count, dim, batch_size)

    return branch_by_platform(prefers_parallel, function, *args)
