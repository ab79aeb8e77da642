"""Keeping a `jax.custom_jvp` rule for second derivatives.

When JAX 0.10 differentiates a `scan`, it inlines the `custom_jvp` calls in the body, and a second derivative then
differentiates the function instead of applying its rule. It cannot inline a primitive.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

_SCAN_KEEPS_RULES = jax.__version_info__ >= (0, 12)


def call_with_rule(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, for the rule of a `custom_jvp` function. `function` must close over no tracer."""
    if _SCAN_KEEPS_RULES:
        return function(*args)
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    return jax.tree.unflatten(jax.tree.structure(shapes), _call.bind(*jax.tree.leaves(args), body=jaxpr))


def apply_jvp(function: Callable[..., Any], primals: Sequence[Array], tangents: Sequence[Array | None]) -> Any:
    """`jax.jvp` in the operands whose tangent is not None."""
    active = {index: tangent for index, tangent in enumerate(tangents) if tangent is not None}

    def call(values: dict[int, Array]) -> Any:
        return function(*(values.get(index, primal) for index, primal in enumerate(primals)))

    return jax.jvp(call, ({index: primals[index] for index in active},), (active,))


def _evaluate(*operands: Array, body: ClosedJaxpr) -> Any:
    return jaxpr_as_fun(body)(*operands)


def _differentiate(primals: Any, tangents: Any, *, body: ClosedJaxpr) -> Any:
    return apply_jvp(jaxpr_as_fun(body), primals, [None if isinstance(t, ad.Zero) else t for t in tangents])


def _apply_vmap(operands: Sequence[Array], axes: Sequence[int | None], *, body: ClosedJaxpr) -> Any:
    results = call_with_rule(jax.vmap(jaxpr_as_fun(body), tuple(axes)), *operands)
    return results, [0] * len(results)


_call = Primitive("gaussjax_call_with_rule")
_call.multiple_results = True
_call.def_impl(_evaluate)
_call.def_abstract_eval(lambda *_, body: body.out_avals)
ad.primitive_jvps[_call] = _differentiate
batching.primitive_batchers[_call] = _apply_vmap
mlir.register_lowering(_call, mlir.lower_fun(_evaluate))
