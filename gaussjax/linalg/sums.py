"""Reductions along the last axis, and elementwise functions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core import varying
from gaussjax.core.custom_rules import apply_jvp
from gaussjax.core.modes import standard_promotion
from gaussjax.core.shapes import Scalar, Vector
from gaussjax.linalg.arrays import replace_zeros, safe_reciprocal
from gaussjax.linalg.dispatch import Operation, tuning

MapFn = Callable[..., Array]

_sum = Operation("sum_last_axis", 1)
_max = Operation("max_last_axis", 1)


def sum_last_axis(*vectors: Vector, map_fn: MapFn = jnp.positive, materialize: bool = False) -> Scalar:
    """The sum of an elementwise function of vectors. Work done in `map_fn`, and not before, needs no memory.

    Args:
        *vectors: They broadcast against each other.
        map_fn: It must close over no array.
        materialize: For vectors that come from square roots or the like, which XLA fuses only into a loop that
            reads them once. The terms may then be stored, and nothing before them is.
    """
    return _sum(*vectors, map_fn=map_fn, materialize=materialize)


def _apply_jvp(primals: Any, tangents: Any, **options: Any) -> tuple[Scalar, Scalar]:
    return _sum(*primals, **options), apply_jvp(options["map_fn"], primals, tangents)[1].sum(-1)


_sum.define_jvp(_apply_jvp)


def max_last_axis(x: Vector) -> Scalar:
    """The largest entry, as a constant to derivatives."""
    return _max(lax.stop_gradient(x))


def map_elementwise(function: MapFn, *arrays: Array) -> Array:
    """For a function with logarithms or the like, which is slow unless it has a vectorised loop of its own."""
    return sum_last_axis(*(a[..., None] for a in arrays), map_fn=function)


def fold_series(add_term: Callable[[Array, Array], Array], term_count: int, init: Array) -> Array:
    """`fori_loop` for an elementwise recurrence, such as Horner's rule, with many terms in each pass over memory."""
    return varying.fori_loop(0, term_count, add_term, init, unroll=tuning.MAX_UNROLLED_SERIES_TERMS)


def squared_norm(x: Vector) -> Scalar:
    return sum_last_axis(x, map_fn=jnp.square)


@jax.custom_jvp
def safe_sqrt(x: Array) -> Array:
    """A square root whose derivative at 0 is 0."""
    return jnp.sqrt(x)


safe_sqrt.defjvps(lambda dx, root, _: dx * safe_reciprocal(2 * root))


def norm(x: Vector) -> Scalar:
    return safe_sqrt(squared_norm(x))


@jax.custom_jvp
def hypot(a: Array, b: Array) -> Array:
    """√(a² + b²), with no underflow or overflow in the value or the derivative. At 0 the derivative is 0."""
    larger = jnp.maximum(jnp.abs(a), jnp.abs(b))
    return larger * jnp.sqrt(1 + jnp.square(jnp.minimum(jnp.abs(a), jnp.abs(b)) / replace_zeros(larger)))


@hypot.defjvp
@standard_promotion()
def _apply_hypot_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, b), (da, db), length = primals, tangents, hypot(*primals)
    return length, a / replace_zeros(length) * da + b / replace_zeros(length) * db
