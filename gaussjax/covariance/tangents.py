"""Unconstrained coordinates for triangular factors and scales. Zeros stand for the identity."""

import jax.numpy as jnp
import numpy as np

from gaussjax import linalg
from gaussjax.core.shapes import Square, Vector


def unpack_triangle(vector: Vector, dim: int) -> Square:
    """The first d entries are the logarithms of the diagonal; the rest fill the rows below it."""
    indices = np.zeros((dim, dim), np.int32)
    indices[np.tril_indices(dim, -1)] = np.arange(dim, vector.shape[-1])
    return jnp.tril(vector[..., indices], -1) + linalg.diagonal_matrix(jnp.exp(vector[..., :dim]))


def pack_triangle(triangle: Square) -> Vector:
    pivots = linalg.diagonal(triangle)
    triangle = triangle * jnp.sign(pivots)[..., None, :]  # a root's columns may have either sign
    rows, columns = np.tril_indices(triangle.shape[-1], -1)
    return jnp.concatenate([jnp.log(jnp.abs(pivots)), triangle[..., rows, columns]], -1)


def compute_log_ratio(scale: Vector, reference: Vector) -> Vector:
    """log |scale / reference|, and 0 where `reference` is 0, so that an exact coordinate stays exact."""
    is_exact = reference == 0
    return jnp.log(jnp.abs(jnp.where(is_exact, 1, scale) / jnp.where(is_exact, 1, reference)))


def count_triangle_parameters(triangles: Square) -> int:
    dim = triangles.shape[-1]
    return triangles.size * (dim + 1) // (2 * dim)
