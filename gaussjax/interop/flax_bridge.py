"""Registration of the models with Flax, which runs when Flax is imported."""

import copy
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import jax
import numpy as np

from gaussjax.core.checks import is_traced
from gaussjax.core.extras import call_after_import
from gaussjax.core.pytree import Pytree


def install_flax_hooks() -> None:
    call_after_import("flax.serialization", _register_state_dicts)
    call_after_import("flax.nnx", _register_data_types)


class _TracedState(Pytree):
    """The state of a traced model: hashed by identity, since tracers have no values to hash or to serialize."""

    _children = ("model",)
    model: Pytree


def _register_state_dicts(serialization: ModuleType) -> None:
    """`linen.jit` hashes the state dict of a module's attribute entry by entry, so its leaves are NumPy's."""

    def to_state_dict(tree: Pytree) -> dict[str, Any] | _TracedState:
        if is_traced(tree):
            return _TracedState.from_leaves(tree)
        return {name: serialization.to_state_dict(_copy_to_host(getattr(tree, name))) for name in tree._children}

    def from_state_dict(tree: Pytree, state: dict[str, Any] | _TracedState) -> Pytree:
        if isinstance(state, _TracedState):
            return state.model
        if set(state) != set(tree._children):
            raise ValueError(
                f"A {type(tree).__name__} has the fields {sorted(tree._children)}, but the state has {sorted(state)}."
            )
        children = [serialization.from_state_dict(getattr(tree, name), state[name], name) for name in tree._children]
        restored = copy.copy(tree)
        restored._store(*map(_copy_to_device, children), *(getattr(tree, name) for name in tree._static))
        return restored

    for subclass in _iterate_subclasses(Pytree):
        if subclass is not _TracedState:
            serialization.register_serialization_state(subclass, to_state_dict, from_state_dict, override=True)


def _copy_to_host(field: Any) -> Any:
    return jax.device_get(field)[()] if isinstance(field, jax.Array) and field.is_fully_addressable else field


def _copy_to_device(field: Any) -> Any:
    with jax.ensure_compile_time_eval():
        return jax.device_put(field) if isinstance(field, np.ndarray | np.generic) else field


def _register_data_types(nnx: ModuleType) -> None:
    # Older versions of NNX traverse every attribute, and have no registry.
    if hasattr(nnx, "register_data_type"):
        for subclass in _iterate_subclasses(Pytree):
            nnx.register_data_type(subclass)


def _iterate_subclasses(base: type) -> Iterator[type]:
    subclasses: list[type] = base.__subclasses__()
    for subclass in subclasses:
        yield subclass
        yield from _iterate_subclasses(subclass)
