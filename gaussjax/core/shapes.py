"""Array types that carry their shape, and the checks on shapes.

`...` is any batch shape. Public parameters use the aliases in `annotations`.
"""

from typing import Annotated, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

Shape: TypeAlias = tuple[int, ...]
Scalar: TypeAlias = Annotated[Array, "..."]
Vector: TypeAlias = Annotated[Array, "... d"]
Mask: TypeAlias = Annotated[Array, "... d", bool]
Matrix: TypeAlias = Annotated[Array, "... rows columns"]
Square: TypeAlias = Annotated[Array, "... d d"]
Rows: TypeAlias = Annotated[Array, "... n d"]
Weights: TypeAlias = Annotated[Array, "... n"]

MAX_DENSE_DIM = 20_000


def check_vector(x: Array, name: str, dim: int) -> None:
    if x.shape[-1:] != (dim,):
        hint = f" For scalar values, pass {name}[..., None]." if dim == 1 else ""
        raise ValueError(f"{name} must have dimension {dim} on its last axis, but has shape {x.shape}.{hint}")


def check_ndim(x: Array, name: str, axes: str, remedy: str = "") -> None:
    """Check that `x` has at least the trailing axes named in `axes`, such as "n, d"."""
    if x.ndim <= axes.count(","):
        raise ValueError(f"{name} must have shape (..., {axes}), but has shape {x.shape}. {remedy}".strip())


def check_square(matrix: Array, name: str, remedy: str = "") -> None:
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or matrix.shape[-1] == 0:
        message = f"{name} must be square, of shape (..., d, d) with d >= 1, but has shape {matrix.shape}."
        raise ValueError(f"{message} {remedy}".strip())


def check_dense_size(dim: int) -> None:
    if dim > MAX_DENSE_DIM:
        raise ValueError(
            f"This needs a {dim} x {dim} array, past the limit of d = {MAX_DENSE_DIM}. Take a marginal "
            "first, or use only the operations that this structure supports without one."
        )


def check_count(value: int, name: str, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be a Python integer of at least {minimum}, but is {value!r}.")


def broadcast_batch_shapes(**shapes: Shape) -> Shape:
    """Broadcast the batch shapes of the named arguments."""
    try:
        return jnp.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} has {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"Batch shapes do not broadcast: {listed}. To pair each with each, add an axis, as in x[:, None]."
        ) from None


def pad_to(x: Array, ndim: int) -> Array:
    """Add leading axes of size 1."""
    return x.reshape((1,) * (ndim - x.ndim) + x.shape)


def is_at_least(size: int, threshold: int) -> bool:
    """For a choice that affects only speed. A symbolic size of `jax.export` counts as small."""
    return isinstance(size, int) and isinstance(threshold, int) and size >= threshold
