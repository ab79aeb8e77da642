"""Matrix products at full precision."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax.core import varying
from gaussjax.core.shapes import Matrix, Square, Vector
from gaussjax.linalg.arrays import sum_terms, xla_matmul, xla_matvec
from gaussjax.linalg.dispatch import Operation

_matmul = Operation("matmul", (2, 2))
_matvec = Operation("matvec", (2, 1))


def matmul(a: Matrix, b: Matrix) -> Matrix:
    return _matmul(a, b)


def matvec(a: Matrix, x: Vector) -> Vector:
    return _matvec(a, x)


def gram(root: Matrix) -> Square:
    """root rootᵀ."""
    return matmul(root, root.mT)


def _make_product_rule(product: Operation) -> Callable[..., Any]:
    def apply_jvp(primals: tuple[Array, Array], tangents: tuple[Array | None, Array | None]) -> tuple[Array, Array]:
        (a, b), (da, db) = primals, tangents
        return product(a, b), sum_terms(
            [None if da is None else product(da, b), None if db is None else product(a, db)]
        )

    return apply_jvp


def _transpose_xla_product(product: Callable[..., Array], cotangent: Array, *operands: Any) -> Array:
    """XLA's own transpose sums over the batch inside the product, with no array of the terms."""
    (linear,) = (operand for operand in operands if not isinstance(operand, Array))
    primal = varying.match_axes(jnp.zeros(linear.shape, linear.dtype), cotangent)[0]
    transpose = jax.linear_transpose(lambda x: product(*(x if a is linear else a for a in operands)), primal)
    return transpose(cotangent)[0]


def _transpose_matmul(cotangent: Matrix, a: Any, b: Any) -> Matrix:
    if (b if isinstance(a, Array) else a).shape[:-2] != cotangent.shape[:-2]:
        return _transpose_xla_product(xla_matmul, cotangent, a, b)
    return matmul(a.mT, cotangent) if isinstance(a, Array) else matmul(cotangent, b.mT)


def _transpose_matvec(cotangent: Vector, a: Any, x: Any) -> Array:
    batch_shape = cotangent.shape[:-1]
    if isinstance(a, Array) and x.shape[:-1] == batch_shape:
        return matvec(a.mT, cotangent)
    if isinstance(x, Array) and a.shape[:-2] == batch_shape:
        return cotangent[..., None] * x[..., None, :]
    if isinstance(x, Array) and a.shape[:-2] == (*batch_shape[:-1], 1) and x.shape[-2] == batch_shape[-1]:
        return matmul(cotangent.mT, x)[..., None, :, :]  # each matrix has a few vectors
    return _transpose_xla_product(xla_matvec, cotangent, a, x)


_matmul.define_jvp(_make_product_rule(_matmul))
_matmul.define_transpose(_transpose_matmul)
_matvec.define_jvp(_make_product_rule(_matvec))
_matvec.define_transpose(_transpose_matvec)
