"""The JAX settings under which the library's own code is traced."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """Batch axes broadcast as in NumPy by contract, whatever promotion the caller allows in its own code."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
