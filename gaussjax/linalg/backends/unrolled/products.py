"""Products and sums over a short axis, as elementwise operations on its slices."""

import functools
import operator
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from gaussjax.core.shapes import Matrix, Scalar, Vector
from gaussjax.linalg.arrays import split_axis, sum_terms
from gaussjax.linalg.backends.base import Backend


def matmul_unrolled(_: Backend, a: Matrix, b: Matrix) -> Matrix:
    return sum_terms(map(operator.mul, split_axis(a, -1), split_axis(b, -2)))


def matvec_unrolled(_: Backend, a: Matrix, x: Vector) -> Vector:
    return sum_terms(a[..., k] * entry for k, entry in enumerate(split_axis(x, -1)))


def sum_unrolled(_: Backend, *vectors: Vector, map_fn: Callable[..., Array], materialize: bool = False) -> Scalar:
    """It slices first and maps after, because XLA materialises an array that is sliced more than about 15 times."""
    length = max(vector.shape[-1] for vector in vectors)
    slices = ([vector] * length if vector.shape[-1] == 1 else split_axis(vector, -1) for vector in vectors)
    return sum_terms(map(map_fn, *slices))[..., 0]


def max_unrolled(_: Backend, x: Vector) -> Scalar:
    return functools.reduce(jnp.maximum, split_axis(x, -1))[..., 0]
