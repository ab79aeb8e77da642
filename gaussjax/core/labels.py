"""Aligning the labels of one call: those of pandas and polars objects, and the names of models."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gaussjax.core.annotations import INDICES, MASK, Data, Role, get_result_axes, get_roles
from gaussjax.core.arrays import as_array, as_mask, get_axis_labels, stack_series
from gaussjax.core.checks import is_traced
from gaussjax.core.pytree import Pytree

Labels = tuple[Any, ...]


class Alignment:
    """The labels of each axis symbol. The first source of a symbol fixes its order, and models come first."""

    def __init__(self, roles: dict[str, Role | None], arguments: dict[str, Any]) -> None:
        self._labels: dict[str, tuple[Labels, str]] = {}
        self._result_order: np.ndarray | None = None
        self.arguments = dict(arguments)
        kinds = {name: role.kind for name, role in roles.items() if role and arguments.get(name) is not None}
        for name, kind in kinds.items():
            if isinstance(arguments[name], Pytree):
                self._add_model(name, arguments[name], kind)
        for name in (name for name, kind in kinds.items() if kind == INDICES):
            self.arguments[name] = self._resolve_indices(arguments[name])
        observed: tuple[str, list[Any]] = "", []
        for name, kind in kinds.items():
            if isinstance(kind, Data) and not isinstance(arguments[name], Pytree):
                orders = self._align_array(name, kind.axes, functools.partial(as_array, name=name))
                observed = (kind.axes, orders) if kind.is_observation else observed
                if kind.orders_result and orders and orders[-1] is not None:
                    self._result_order = np.argsort(orders[-1])
        for name in (name for name, kind in kinds.items() if kind == MASK):
            self._align_array(name, observed[0], as_mask, observed[1])

    def label_result(self, result: Any, axes: str | None) -> Any:
        if type(result) is tuple:
            return tuple(self.label_result(part, axes) for part in result)
        if not isinstance(result, Pytree):
            return result if self._result_order is None else result[..., self._result_order]
        labels = tuple(self._get_labels(symbol) for symbol in (axes or result._label_axes).split())
        return result._attach_labels(labels) if any(labels) else result

    def _get_labels(self, symbol: str) -> Labels | None:
        """Symbols joined by "+" are concatenated."""
        parts = symbol.split("+")
        if not all(part in self._labels for part in parts):
            return None
        return tuple(label for part in parts for label in self._labels[part][0])

    def _add_model(self, name: str, model: Pytree, kind: Any) -> None:
        symbols = kind.axes.split()[-1:] if isinstance(kind, Data) else model._label_axes.split()
        for symbol, labels in zip(symbols, model._labels, strict=False):
            if labels is not None and self._find_order(symbol, labels, name) is not None:
                expected, source = self._labels[symbol]
                raise ValueError(
                    f"{name} has the names {_format(labels)}, but {source} has them in the order {_format(expected)}. "
                    "Build both from columns in one order, or reorder one with marginal(names)."
                )

    def _resolve_indices(self, indices: Any) -> Any:
        """Strings are names and integers are positions."""
        names = self._get_labels("d")
        if is_traced(indices) or (names is None and not _has_strings(indices)):
            return indices
        if _has_strings(indices):
            selected = [indices] if isinstance(indices, str) else list(indices)
            unknown = [name for name in selected if name not in (names or ())]
            if unknown or names is None:
                known = f"the model's names are {_format(names)}" if names else "the model has none; see with_names"
                raise ValueError(f"indices holds the name {unknown[0]!r}, but {known}.")
            if repeated := [name for name in selected if names.count(name) > 1]:
                raise ValueError(f"indices holds the name {repeated[0]!r}, which the model has twice. Use positions.")
            indices = [names.index(name) for name in selected]
        assert names is not None
        positions = np.arange(len(names))[indices] if isinstance(indices, slice) else np.atleast_1d(indices)
        is_valid = positions.ndim == 1 and all(
            isinstance(i, np.integer) and -len(names) <= i < len(names) for i in positions
        )
        if is_valid:  # `Selection` reports the others
            positions = [int(i) % len(names) for i in positions]  # type: ignore[assignment]
            self._labels["k"] = tuple(names[i] for i in positions), "indices"
            self._labels["r"] = tuple(names[i] for i in sorted(set(range(len(names))) - set(positions))), "indices"
        return indices

    def _align_array(
        self, name: str, axes: str, convert: Callable[[Any], Any], fallback: Sequence[Any] = ()
    ) -> list[Any]:
        """Reorder one argument, and return the order taken along each axis. Without labels it takes `fallback`."""
        value = stack_series(self.arguments[name])
        labels = get_axis_labels(value)
        symbols = (["_"] * 2 + axes.split())[-len(labels) :] if labels else []
        if len(symbols) == 2 and symbols[0] == symbols[1] != "_" and _is_default(labels[0], labels[1]):
            labels = labels[1], labels[1]  # a square frame whose rows are unnamed
        orders = [
            None if symbol == "_" or axis is None else self._find_order(symbol, axis, name)
            for symbol, axis in zip(symbols, labels, strict=True)
        ]
        if not labels:
            orders = list(fallback)
        if labels or any(order is not None for order in orders):
            value = convert(value)
            for axis, order in enumerate(orders, -len(orders)):
                if order is not None and value.ndim >= -axis and value.shape[axis] == len(order):
                    value = value.take(order, axis)
            self.arguments[name] = value
        return orders

    def _find_order(self, symbol: str, labels: Labels, name: str) -> np.ndarray | None:
        """The indices that put `labels` in the symbol's order, or None if they are in it."""
        expected, source = self._labels.setdefault(symbol, (labels, name))
        if labels == expected or (symbol != "n" and _is_default(labels, expected)):
            return None
        if symbol != "n" and _is_default(expected, labels):
            self._labels[symbol] = labels, name
            return None
        positions = {label: index for index, label in enumerate(labels)}
        if len(positions) == len(labels) == len(expected) and positions.keys() == set(expected):
            return np.array([positions[label] for label in expected])
        missing, extra = [a for a in expected if a not in positions], list(positions.keys() - set(expected))
        cause = f"it lacks {_format(missing)} and adds {_format(extra)}" if missing or extra else "a label is repeated"
        raise ValueError(
            f"The labels of {name} cannot be aligned with those of {source}: {cause}. "
            f"Give both the same labels, or pass {name} as a plain array to match by position."
        )


def _has_strings(indices: Any) -> bool:
    return any(isinstance(index, str) for index in np.ravel(np.asarray(indices, object)))


def _is_default(labels: Labels | None, other: Labels | None) -> bool:
    """Whether `labels` are only pandas' 0, 1, 2, ... beside labels that are strings."""
    if labels is None or other is None:
        return labels is None
    return all(isinstance(label, str) for label in other) and labels == tuple(range(len(other)))


def _format(labels: Sequence[Any]) -> str:
    return f"{list(labels[:8])}"[:-1] + (", ...]" if len(labels) > 8 else "]")


def _may_have_labels(value: Any) -> bool:
    if isinstance(value, Pytree):
        return bool(value._labels)
    if isinstance(value, list | tuple):
        return len(value) > 0 and (hasattr(value[0], "to_numpy") or any(isinstance(v, str) for v in value[:64]))
    return (
        isinstance(value, str)
        or hasattr(value, "to_numpy")
        or getattr(getattr(value, "dtype", None), "kind", "") in ("U", "O")
    )


def align_labels(function: Callable[..., Any]) -> Callable[..., Any]:
    """Align the arguments of an operation or an `__init__` by label, and give its result the names."""
    signature, roles, result_axes = inspect.signature(function), get_roles(function), get_result_axes(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(map(_may_have_labels, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        alignment = Alignment(roles, signature.bind(*args, **kwargs).arguments)
        result = function(**alignment.arguments)
        if function.__name__ != "__init__":
            return alignment.label_result(result, result_axes)
        return args[0].__dict__.update(alignment.label_result(args[0], None).__dict__)

    return call
