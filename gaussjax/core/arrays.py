"""From what users bring (lists, frames, masked arrays, integers) to arrays of one float type."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gaussjax.core.checks import is_traced


def as_array(value: Any, name: str) -> Any:
    """A NumPy or JAX array of real numbers, with NaN for whatever `value` marks as missing."""
    if isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, jax.tree.leaves(value))):
        value = jax.tree.map(lambda leaf: as_array(leaf, name) if np.ma.isMaskedArray(leaf) else leaf, value)
    if isinstance(value, jax.Array):
        is_concrete_integer = value.dtype.kind in "iu" and not is_traced(value) and value.is_fully_addressable
        # On the host its cast is checked.
        array: Any = np.asarray(value) if is_concrete_integer and len(value.devices()) == 1 else value
    elif isinstance(value, list | tuple) and is_traced(value):
        array = jnp.asarray(value)
    elif isinstance(value, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(value), np.nan, value.data) if value.mask.any() else value.data
    else:
        try:
            array = np.asarray(value)
            if array.dtype == object:
                frame = hasattr(value, "isna")
                array = value.to_numpy(float, na_value=np.nan) if frame else array.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must be a rectangular array of numbers ({error}), but is {describe_type(value)}"
            ) from None
    if array.dtype.kind not in "fiub" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(f"{name} must hold real numbers, but has type {array.dtype}.")
    return array


def as_mask(value: Any) -> Any:
    mask = as_array(value, "mask")
    if mask.dtype == bool:
        return mask
    if hasattr(value, "to_numpy") and np.isin(mask, (0, 1)).all():  # a frame of nullable booleans
        return mask.astype(bool)
    raise ValueError(f"mask must be boolean, True where observed, but has type {mask.dtype}.")


def get_float_dtype(tree: Any) -> np.dtype:
    """The widest float type among the leaves, at least float32. Integers and Python scalars are ignored."""
    sizes = [
        leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
        if jnp.issubdtype(leaf.dtype, jnp.floating) and not getattr(leaf, "weak_type", False)
    ]
    return jax.dtypes.canonicalize_dtype(np.float64 if max(sizes, default=8) == 8 else np.float32)


def get_axis_labels(value: Any) -> tuple[tuple[Any, ...] | None, ...]:
    """The labels along each axis of a frame or series, with None for the rows of a polars frame."""
    if not hasattr(value, "to_numpy"):
        return ()
    index = tuple(value.index) if hasattr(value, "index") and not callable(value.index) else None
    if hasattr(value, "columns"):
        return index, tuple(value.columns)
    return () if index is None else (index,)


def stack_series(value: Any) -> Any:
    """A list of pandas series as a frame of rows, so that their labels count."""
    if isinstance(value, list | tuple) and value and all(len(get_axis_labels(row)) == 1 for row in value):
        return sys.modules["pandas"].DataFrame(list(value))
    return value


def describe_type(value: Any) -> str:
    """The end of an error message, which names the adapter for another library's distribution."""
    package = type(value).__module__.partition(".")[0]
    is_foreign = package in ("scipy", "numpyro", "distrax", "sklearn") and "sparse" not in type(value).__module__
    return f"{type(value).__name__}." + (f" Convert it with gj.interop.from_{package}." if is_foreign else "")
