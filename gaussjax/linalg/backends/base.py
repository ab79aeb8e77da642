"""What a back end is."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from jax import Array

Kernel = Callable[..., Any]


def call_batched(_: "Backend", routine: Callable[..., Any], *matrices: Array) -> Any:
    return routine(*matrices)


class Backend(NamedTuple):
    """A choice of kernels, and what the kernels know of the call that they serve."""

    name: str
    select_kernel: Callable[..., Kernel | None]  # (backend, operation, *operands, **options); None to decompose
    row_tile_elements: int  # in the working arrays of one tile of `sum_over_tiles`
    max_tile_rows: int
    prefers_parallel_scan: Callable[[int, int, int], bool]  # (step count, dimension, batch size)
    device_count: int = 1
    decompositions: Mapping[str, Callable[..., Any]] = {}
    call_lapack: Callable[..., Any] = call_batched  # (backend, routine of `lax.linalg`, *matrices)

    def run(self, operation: str, *operands: Array, **options: Any) -> Any:
        """Run the kernel that this back end selects for the operands' shapes."""
        kernel = self.select_kernel(self, operation, *operands, **options)
        if kernel is None:
            return self.decompositions[operation](*operands, **options)
        with jax.named_scope(kernel.__name__):
            return kernel(self, *operands, **options)
