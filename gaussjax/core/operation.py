"""The decorator on every public operation: convert the arguments, run compiled, explain a NaN."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gaussjax.core.annotations import STATIC, get_roles
from gaussjax.core.arrays import get_float_dtype
from gaussjax.core.checks import is_eager_call, is_staging, is_traced, reporting
from gaussjax.core.conversion import Arguments
from gaussjax.core.labels import align_labels
from gaussjax.core.modes import standard_promotion
from gaussjax.core.padding import pad_rows
from gaussjax.core.sharding import call_with_inferred_sharding

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Options = tuple[tuple[str, Any], ...]


def operation(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make `function` a public operation. Its body sees JAX arrays, all of one float type.

    Each parameter's annotation decides its treatment; see `core.annotations`. Inside compiled code a failed check
    can only give NaN. So when an eager call ends in NaN, it runs again uncompiled, where the same check raises.
    """
    signature, all_roles = inspect.signature(function), get_roles(function)
    names = tuple(signature.parameters)
    if unmarked := [name for name, role in all_roles.items() if role is None]:
        raise TypeError(f"The annotations of {unmarked} in {function.__qualname__} mark no role; see core.annotations.")
    roles = {name: role for name, role in all_roles.items() if role and role.kind != STATIC}
    static = [name for name in names if name not in roles]
    observed = [name for name, role in roles.items() if getattr(role.kind, "is_observation", False)]
    rows_name = observed[0] if "weights" in roles and observed else None
    body: Callable[..., Result] = function

    def run(arrays: tuple[dict[str, Any], dict[str, Any]], options: Options) -> Result:
        numbers, others = arrays
        dtype = get_float_dtype(numbers)
        with standard_promotion():
            return body(**jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), numbers), **others, **dict(options))

    @functools.partial(jax.jit, static_argnums=(1, 2, 3))
    def compiled(arrays: Any, options: Options, detect_nan: bool, debug_nans: bool) -> Any:
        with jax.debug_nans(debug_nans):  # a body may read it, so it must be part of the cache key
            result = call_with_inferred_sharding(lambda arrays: run(arrays, options), arrays)
        return result, _has_nan(result) if detect_nan else None

    @functools.cache
    def get_defaults(positional_count: int, *keywords: str) -> dict[str, Any]:
        """Checked once for each way of calling, since `bind` takes as long as a small operation."""
        given = signature.bind(*range(positional_count), **dict.fromkeys(keywords)).arguments
        return {name: parameter.default for name, parameter in signature.parameters.items() if name not in given}

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        given = get_defaults(len(args), *kwargs) | dict(zip(names, args, strict=False)) | kwargs
        options = tuple([(name, _make_hashable(given[name])) for name in static])
        arguments, is_eager = Arguments(roles, given), is_eager_call()
        arrays, debug_nans = (arguments.numbers, arguments.others), jax.config.jax_debug_nans
        if not is_eager and is_staging():
            result = compiled(arrays, options, False, debug_nans)[0]
        else:
            with reporting(False):  # no `checkify` encloses this call
                padded = pad_rows(*arrays, rows_name, dict(options)) if is_eager and rows_name else None
                try:
                    result, has_nan = compiled(padded or arrays, options, is_eager or not is_traced(arrays), debug_nans)
                except ValueError:
                    if padded is None:
                        raise
                    result, has_nan = compiled(arrays, options, True, debug_nans)  # to report the caller's shapes
            if not isinstance(has_nan, jax.core.Tracer | None) and np.asarray(has_nan):  # twice as fast as `bool`
                run(jax.tree.map(jnp.asarray, arrays), options)
        arguments.check_resolution(result)
        return result

    return align_labels(call)


def _make_hashable(option: Any) -> Any:
    return tuple(option) if isinstance(option, list) else option


def _has_nan(result: Any) -> jax.Array:
    parts = result if type(result) is tuple else (result,)
    fields = [getattr(part, "_nan_checked_fields", part) for part in parts]
    return jnp.any(jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(fields)]))
