"""The Cholesky factorisation and its VJP."""

import functools
import operator

import jax.numpy as jnp

from gaussjax.core.nan import propagate_nan, set_nan_unless
from gaussjax.linalg.backends.unrolled.entries import EntryMatrix, subtract_products
from gaussjax.linalg.pivots import is_mirrored, is_resolved


def compute_cholesky(matrix: EntryMatrix) -> EntryMatrix:
    dim = len(matrix)
    scale = [jnp.sqrt(matrix[i][i]) for i in range(dim)]
    lower: EntryMatrix = [[None] * dim for _ in range(dim)]
    checks = []
    for j in range(dim):
        squared_pivot = subtract_products(matrix[j][j], lower[j][:j], lower[j])
        checks.append(is_resolved(squared_pivot, matrix[j][j]))
        if j == dim - 1:  # XLA stores a square root, where it would repeat the checks in each consumer
            squared_pivot = set_nan_unless(functools.reduce(operator.and_, checks), squared_pivot)
        lower[j][j] = jnp.sqrt(squared_pivot)
        inverse_pivot = 1 / lower[j][j]
        for i in range(j + 1, dim):
            checks.append(is_mirrored(matrix[i][j], matrix[j][i], scale[i], scale[j]))
            lower[i][j] = subtract_products((matrix[i][j] + matrix[j][i]) / 2, lower[i][:j], lower[j]) * inverse_pivot
    # Every result reads the diagonal, so it alone carries a failure.
    for i in range(dim - 1):
        lower[i][i] = propagate_nan(lower[i][i], lower[-1][-1])
    return lower


def compute_cholesky_vjp(lower: EntryMatrix, cotangent: EntryMatrix) -> EntryMatrix:
    """Solve tril(2 S L) = cotangent for a symmetric S from its last column back, as in Takahashi's recurrence."""
    dim = len(lower)
    result: EntryMatrix = [[None] * dim for _ in range(dim)]
    for j in reversed(range(dim)):
        column, inverse_pivot = [row[j] for row in lower[j + 1 :]], 1 / lower[j][j]
        for i in reversed(range(j, dim)):
            entry = subtract_products(cotangent[i][j] / 2, result[i][j + 1 :], column)
            result[i][j] = result[j][i] = entry * inverse_pivot
    return result
