"""The arguments of one public call, converted by their roles and checked on the host."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gaussjax.core.annotations import INDICES, MASK, MODEL, TREE, Data, Function, Role, get_result_scale
from gaussjax.core.arrays import as_array, as_mask, describe_type, get_float_dtype
from gaussjax.core.checks import is_traced
from gaussjax.core.functions import TracedFunction
from gaussjax.core.pytree import Pytree
from gaussjax.core.resolution import check_against_model, check_against_spread, check_range, is_lossy
from gaussjax.core.selection import Selection


def _convert_leaf(leaf: Any, name: str) -> Any:
    """A Python number becomes weakly typed, so that it does not decide the float type."""
    return jnp.asarray(float(leaf)) if isinstance(leaf, int | float) else as_array(leaf, name)


class Arguments:
    """`numbers` holds the models and arrays that share one float type, and `others` the remaining arguments."""

    def __init__(self, roles: dict[str, Role], given: dict[str, Any]) -> None:
        self.numbers: dict[str, Any] = {}
        self.others: dict[str, Any] = {}
        self._models: dict[str, Any] = {}
        self._lossy: list[tuple[str, np.ndarray, Data]] = []
        self._mask: Any = None
        on_host = {}
        for name, (kind, classes) in roles.items():
            value = given[name]
            if isinstance(value, classes):
                self.numbers[name] = self._models[name] = value
            elif kind == MODEL and value is not None:
                expected = " or ".join("model" if c is Pytree else f"gj.{c.__name__}" for c in classes)
                raise ValueError(f"{name} must be a {expected}, but is {describe_type(value)}")
            elif value is None:
                self.others[name] = None
            elif isinstance(kind, Data):
                self.numbers[name] = as_array(value, name)
                if isinstance(self.numbers[name], np.ndarray):
                    on_host[name] = kind
            elif kind == TREE:
                self.numbers[name] = jax.tree.map(functools.partial(_convert_leaf, name=name), value)
            elif kind == MASK:
                self.others[name] = self._mask = as_mask(value)
            elif kind == INDICES:
                dim = next(iter(self._models.values())).dim
                self.others[name] = self._models[name] = (
                    value if isinstance(value, Selection) else Selection(value, dim)
                )
            else:
                self.others[name] = value
        functions = {name: role.kind for name, role in roles.items() if isinstance(role.kind, Function)}
        if on_host or functions:
            untyped = {name for name in on_host if type(given[name]) in (list, tuple, float, int)}
            self._dtype = get_float_dtype([value for name, value in self.numbers.items() if name not in untyped])
        for name, spec in on_host.items():
            self._cast(name, spec)
        for name, function in functions.items():
            if self.others[name] is not None:
                shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(np.shape(a), self._dtype), self.numbers)
                self.others[name] = TracedFunction.trace(
                    self.others[name], jax.eval_shape(function.get_example, shapes)
                )

    def check_resolution(self, result: Any) -> None:
        """It follows the call, which has checked the shapes and may have built the model to measure against."""
        for name, source, spec in self._lossy:
            assert spec.reference is not None
            models, built = ({}, result) if spec.reference is get_result_scale else (self._models, None)
            mask = self._get_host_mask(source, spec)
            if not is_traced((models, built)):
                check_against_model(source, self._dtype, name, mask, spec.reference, models, built)
            elif spec.is_observation:
                check_against_spread(source, self._dtype, name, mask)

    def _cast(self, name: str, spec: Data) -> None:
        source = self.numbers[name]
        with np.errstate(over="ignore"):
            self.numbers[name] = source.astype(self._dtype, copy=False)
        mask = self._get_host_mask(source, spec)
        if mask is None and spec.is_observation and self._mask is not None:
            return  # which values count is not known here
        cast = self.numbers[name]
        if mask is not None:
            source, cast = np.where(mask, source, 0), np.where(mask, cast, 0)
        if spec.check is not None and source.dtype.kind == "f":
            spec.check(source, name)
        check_range(source, cast, name, spec)
        if is_lossy(source.dtype, self._dtype):
            if spec.reference is not None:
                self._lossy.append((name, source, spec))
            elif spec.is_observation:
                check_against_spread(source, self._dtype, name, mask)

    def _get_host_mask(self, source: np.ndarray, spec: Data) -> np.ndarray | None:
        if self._mask is None or not spec.is_observation or is_traced(self._mask):
            return None
        pairs = zip(source.shape[::-1], self._mask.shape[::-1], strict=False)
        return np.asarray(self._mask) if all(a == b or 1 in (a, b) for a, b in pairs) else None
