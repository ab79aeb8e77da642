"""Padding the rows of an eager call to a few sizes, so that folds and chunks share one compiled program."""

from typing import Any

import jax
import numpy as np

from gaussjax.core.arrays import get_float_dtype

_MAX_PADDED_ROWS = 2**15  # past this, running the padding costs more than compiling again
_MAX_COARSE_ROWS = 2**11  # up to here there are two sizes for each power of two, and then four
_MIN_PADDED_ROWS = 16


def round_row_count(row_count: int) -> int:
    step = 2 ** max((row_count - 1).bit_length() - (2 if row_count <= _MAX_COARSE_ROWS else 3), 0)
    return max(-(-row_count // step) * step, _MIN_PADDED_ROWS)


def pad_rows(
    numbers: dict[str, Any], others: dict[str, Any], name: str, options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The arguments with the last row of `numbers[name]` repeated at weight 0, or None where that does not apply."""
    rows, weights, mask = numbers.get(name), numbers.get("weights"), others.get("mask")
    arrays = [array for array in (rows, weights, mask) if array is not None]
    if not all(_is_on_one_device(array) for array in arrays) or rows is None or rows.ndim < 2:
        return None
    row_count, dim = rows.shape[-2:]
    # The checks on too few rows read the shape, and mini-batches would draw the padding.
    if not max(dim + 1, options.get("num_components") or 0) <= row_count <= _MAX_PADDED_ROWS:
        return None
    if options.get("batch_size") or (weights is not None and weights.shape[-1:] != (row_count,)):
        return None
    padding = round_row_count(row_count) - row_count

    def pad(array: Any, axis: int, mode: Any) -> Any:
        widths = [(0, padding if i == array.ndim + axis else 0) for i in range(array.ndim)]
        padded = np.pad(np.asarray(array), widths, mode)
        return jax.device_put(padded, array.sharding) if getattr(array, "committed", False) else padded

    weights = np.ones(row_count, get_float_dtype(numbers)) if weights is None else weights
    numbers = numbers | {name: pad(rows, -2, "edge"), "weights": pad(weights, -1, "constant")}
    others = {key: value for key, value in others.items() if key != "weights"}
    if mask is not None and mask.shape[-2:-1] == (row_count,):
        others["mask"] = pad(mask, -2, "edge")
    return numbers, others


def _is_on_one_device(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return True
    return isinstance(array, jax.Array) and not array.weak_type and len(array.sharding.device_set) == 1
