"""Refusing a host array that the cast to the working float type would change materially."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gaussjax.core.annotations import Data, Reference
from gaussjax.core.checks import require
from gaussjax.core.modes import standard_promotion

_MAX_ROUNDING = 0.01  # of a standard deviation
_NEGLIGIBLE_ROUNDINGS = 100  # of the distance to the center; a far point keeps its relative accuracy
_SCREENED_ROWS = 256


def is_lossy(source: np.dtype, target: np.dtype) -> bool:
    return source.itemsize > target.itemsize or (source.kind in "iu" and source.itemsize == target.itemsize)


def _get_remedy(dtype: np.dtype, alternative: str) -> str:
    return (
        f'{alternative}, or call jax.config.update("jax_enable_x64", True).'
        if dtype == np.float32
        else f"{alternative}."
    )


def check_range(source: np.ndarray, cast: np.ndarray, name: str, spec: Data) -> None:
    """XLA flushes subnormal numbers to 0, so they count as underflow."""
    remedy = _get_remedy(cast.dtype, "Change its unit")
    if source.dtype.itemsize > cast.dtype.itemsize and not spec.may_overflow:
        fits = ~np.isinf(cast) | np.isinf(source)
        require(fits, name, f"overflows {cast.dtype}", remedy, lambda i: f"it is {source[i]:.3g}")
    if spec.must_not_underflow == "diagonal" and source.ndim >= 2:
        source, cast, name = np.diagonal(source, 0, -2, -1), np.diagonal(cast, 0, -2, -1), f"{name} diagonal"
    if spec.must_not_underflow:
        is_flushed = (source != 0) & (np.abs(cast) < np.finfo(cast.dtype).tiny)
        if spec.must_not_underflow == "sum" and is_flushed.any() and source.ndim:
            lost = np.sum(source, -1, float, keepdims=True, where=is_flushed)
            is_flushed &= lost > np.finfo(cast.dtype).eps * np.sum(source, -1, float, keepdims=True)
        require(~is_flushed, name, f"underflows to 0 in {cast.dtype}", remedy, lambda i: f"it is {source[i]:.3g}")


def check_against_spread(rows: np.ndarray, dtype: np.dtype, name: str, mask: Any) -> None:
    """Measure the rounding of each column against its own standard deviation."""
    if rows.ndim < 2 or rows.shape[-2] < 2 or rows.size == 0:
        return
    observed = np.broadcast_to(True if mask is None else mask, rows.shape)
    # A few rows clear nearly all data, at no cost that grows with n.
    sample = np.s_[..., :: max(1, rows.shape[-2] // _SCREENED_ROWS), :]
    if _loses_precision(rows[sample], observed[sample], dtype).any():
        columns = np.nonzero(_loses_precision(rows, observed, dtype))[-1]
        if columns.size:
            raise ValueError(
                f"{name} varies too little in column {columns[0]}, beside the size of its values, for {dtype} to "
                f"resolve. {_get_remedy(dtype, 'Subtract an offset from it')}"
            )


def _loses_precision(rows: np.ndarray, observed: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        observed = observed & np.isfinite(rows)
        rows = np.where(observed, rows, 0).astype(np.float64 if dtype == np.float32 else np.longdouble)
        count = observed.sum(-2, keepdims=True)
        mean = rows.sum(-2, keepdims=True) / count
        spread = np.square(observed * (rows - mean)).sum(-2, keepdims=True)
        rounding = np.square(rows.astype(dtype) - rows).sum(-2, keepdims=True)
        varies = spread > count * np.square(450 * np.finfo(rows.dtype).eps * mean)  # by more than its own rounding
        return varies & (rounding > _MAX_ROUNDING**2 * spread)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _is_finer_than_rounding(
    reference: Reference, names: tuple[str, ...], models: list[Any], result: Any, peak: Any
) -> Any:
    with standard_promotion():
        center, stddev = reference(dict(zip(names, models, strict=True)), result)
        magnitude = peak if center is None else jnp.abs(center)
        return jnp.any((stddev > 0) & (jnp.finfo(stddev.dtype).eps * magnitude > _MAX_ROUNDING * stddev))


def check_against_model(
    source: np.ndarray, dtype: np.dtype, name: str, mask: Any, reference: Reference, models: dict[str, Any], result: Any
) -> None:
    """Measure the rounding of each entry against the standard deviation that a concrete model gives it."""
    with jax.core.eval_context():
        peak = np.fmax.reduce(np.abs(source, dtype=float), None, initial=0)
        if not np.asarray(
            _is_finer_than_rounding(
                reference, tuple(models), list(models.values()), result, dtype.type(min(peak, np.finfo(dtype).max))
            )
        ):
            return
        with standard_promotion():
            center, stddev = jax.device_get(reference(models, result))
    with np.errstate(all="ignore"):
        exact = np.atleast_1d(source).astype(np.longdouble)[..., None, :]
        error = np.abs(exact.astype(dtype) - exact)
        is_near = center is None or error > _NEGLIGIBLE_ROUNDINGS * np.finfo(dtype).eps * np.abs(exact - center)
        is_moved = np.any((stddev > 0) & (error > _MAX_ROUNDING * stddev) & is_near, -2)
    require(
        ~(is_moved if mask is None else is_moved & mask),
        name,
        f"moves by over {_MAX_ROUNDING:.0%} of its standard deviation when it is rounded to {dtype}",
        _get_remedy(dtype, "Subtract an offset from it"),
        lambda i: f"it is {np.broadcast_to(source, np.broadcast_shapes(is_moved.shape, np.shape(mask)))[i]:.12g}",
    )
