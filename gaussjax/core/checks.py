"""Checks on values: an error when they are concrete, NaN and a `checkify` report when traced."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify
from jax.extend.core import get_opaque_trace_state

from gaussjax.core.nan import propagate_nan, set_nan_unless
from gaussjax.core.shapes import Mask, Rows, Vector, Weights, broadcast_batch_shapes, check_ndim, check_vector

Index = tuple[int, ...]

_NOT_FINITE = "is not finite (NaN or infinite)"

# JAX dispatches a program that holds a report through Python, which costs a fraction of a millisecond.
# As a JAX context this is part of the key of every cached trace, so one without reports is never reused for them.
reporting = jax.make_user_context(os.environ.get("GAUSSJAX_CHECKIFY") == "1")

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def enable_checkify() -> contextlib.AbstractContextManager[None]:
    """Add `checkify` reports of bad values to the calls in a `with` block.

    `GAUSSJAX_CHECKIFY=1`, set before the import, does this for the whole process. A jitted function that holds a
    report is dispatched through Python, which adds about 0.25 ms to each call.

    Returns:
        A context manager.

    Examples:
        >>> from jax.experimental import checkify
        >>> with gj.enable_checkify():
        ...     error, _ = checkify.checkify(gj.Diagonal)(jnp.array([-1.0]))
        >>> "variance is negative" in error.get()
        True
    """
    return reporting(True)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_eager_call() -> bool:
    """Is no JAX transformation running?"""
    return bool(get_opaque_trace_state() == _UNTRACED)


def is_staging() -> bool:
    """Are operations being recorded for later, as under `jit` and `checkify`, even those on known values?"""
    return is_traced(_make_empty_array())


@jax.jit
def _make_empty_array() -> Array:
    return jnp.zeros(0, bool)


def require(
    is_valid: Any, name: str, problem: str, remedy: str = "", detail: Callable[[Index], str] | None = None
) -> Array:
    """Report where `is_valid` is False, and return it. The caller must make its result NaN there.

    `detail(index)` adds values to the message. It runs only on concrete values.
    """
    if is_traced(is_valid):
        if reporting.value:
            checkify.debug_check(jnp.all(is_valid), f"{name} {problem}. {remedy}".strip())
    elif not is_valid.all():
        index = tuple(int(i) for i in np.unravel_index(int(is_valid.argmin()), is_valid.shape))
        subscript = f"[{', '.join(map(str, index))}]" if index else ""
        suffix = f": {detail(index)}" if detail else ""
        raise ValueError(f"{name}{subscript} {problem}{suffix}. {remedy}".strip())
    return is_valid


# These three take NumPy arrays too, and then compile nothing.


def require_finite(x: Any, name: str, remedy: str = "Replace or drop that value.") -> Array:
    is_finite = np.isfinite(x) if isinstance(x, np.ndarray) else jnp.isfinite(x)
    return require(is_finite, name, _NOT_FINITE, remedy, lambda i: f"it is {x[i]}")


def require_observed(x: Any, name: str) -> Array:
    remedy = "Drop the rows with missing values, set a mask to False there, or use impute or gj.fit_missing."
    return require_finite(x, name, remedy)


def require_non_negative(x: Any, name: str) -> Array:
    is_finite = require_finite(x, name)
    return is_finite & require(~(x < 0), name, "is negative", "It must be zero or more.", lambda i: f"it is {x[i]:.3g}")


def validate_finite(x: Array, name: str) -> Array:
    require_finite(x, name)
    return propagate_nan(x, x)


def validate_non_negative(x: Array, name: str) -> Array:
    return set_nan_unless(require_non_negative(x, name), x)


def validate_above(x: Array, bound: float, name: str) -> Array:
    x = validate_finite(x, name)
    problem = f"must be greater than {bound}" if bound else "must be positive"
    return set_nan_unless(require(~(x <= bound), name, problem, detail=lambda i: f"it is {x[i]:.3g}"), x)


def validate_points(x: Vector, mask: Mask | None, name: str, dim: int) -> Vector:
    """Check points and their mask. Masked entries become 0, so that they reach no gradient.

    An infinite value stays, and the caller must make its result NaN, as `propagate_nan(x, x)` does.
    """
    check_vector(x, name, dim)
    if mask is not None:
        check_vector(mask, "mask", dim)
        broadcast_batch_shapes(**{name: x.shape[:-1]}, mask=mask.shape[:-1])
        x = jnp.where(mask, x, 0)
    require_observed(x, name)
    return x


def validate_rows(x: Rows, mask: Mask | None, weights: Weights | None, name: str) -> tuple[Rows, Weights | None]:
    """Check a data set, with its mask and weights if it has them."""
    check_ndim(x, name, "n, d", f"For n values of one variable, pass np.reshape({name}, (-1, 1)).")
    if x.shape[-1] == 0:
        raise ValueError(f"{name} has no columns: its shape is {x.shape}.")
    x = validate_points(x, mask, name, x.shape[-1])
    if weights is None:
        return x, None
    if weights.shape[-1:] != x.shape[-2:-1]:
        raise ValueError(f"weights must have one entry for each of {x.shape[-2]} rows, but has shape {weights.shape}.")
    broadcast_batch_shapes(**{name: x.shape[:-2]}, weights=weights.shape[:-1])
    return x, validate_non_negative(weights, "weights")
