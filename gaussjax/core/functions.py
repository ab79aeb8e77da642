"""A function of the user's as a pytree, traced afresh on each call so that it is never stale."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from gaussjax.core.pytree import Pytree


class Program:
    """A jaxpr that compares by content, so that an unchanged function does not compile again."""

    def __init__(self, jaxpr: Any, output_structure: Any) -> None:
        self.jaxpr, self.output_structure = jaxpr, output_structure
        self._key = _describe_jaxpr(jaxpr), output_structure
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key


class TracedFunction(Pytree):
    """The arrays that the function closes over are leaves. It takes arguments of the example's shapes."""

    _children = ("constants",)
    _static = ("program",)
    constants: list[Any]
    program: Program

    @classmethod
    def trace(cls, function: Callable[[Any], Any], example: Any) -> "TracedFunction":
        # A new lambda, because JAX caches a trace by the function's identity.
        closed, output = jax.make_jaxpr(lambda argument: function(argument), return_shape=True)(example)
        return cls.from_leaves(list(closed.consts), Program(closed.jaxpr, jax.tree.structure(output)))

    def __call__(self, argument: Any) -> Any:
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *jax.tree.leaves(argument))
        return jax.tree.unflatten(self.program.output_structure, outputs)


def _describe_jaxpr(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def describe_atom(atom: Any) -> Hashable:
        return atom.aval, _describe(atom.val) if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers))

    def describe_equation(equation: Any) -> Hashable:
        params = equation.params
        if equation.primitive.name.startswith(("custom_jvp", "custom_vjp")):  # each trace wraps the rules anew
            params = {name: value for name, value in params.items() if isinstance(value, Jaxpr | ClosedJaxpr)}
        atoms = map(describe_atom, (*equation.invars, *equation.outvars))
        return equation.primitive, _describe(sorted(params.items())), *atoms

    inputs = tuple(map(describe_atom, (*jaxpr.constvars, *jaxpr.invars)))
    return inputs, tuple(map(describe_equation, jaxpr.eqns)), tuple(map(describe_atom, jaxpr.outvars))


def _describe(value: Any) -> Hashable:
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _describe_jaxpr(getattr(value, "jaxpr", value)), _describe(getattr(value, "consts", ()))
    if isinstance(value, list | tuple):
        return tuple(map(_describe, value))
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _describe(jax.random.key_data(value))
    if isinstance(value, float) or (hasattr(value, "__array__") and not isinstance(value, type | jax.core.Tracer)):
        array = np.asarray(value)
        return array.shape, array.dtype, array.tobytes()
    return value if isinstance(value, Hashable) else object()
