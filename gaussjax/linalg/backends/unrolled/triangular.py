"""Substitution, and what is built on it."""

import jax.numpy as jnp

from gaussjax.linalg.arrays import compute_residual, log_abs_pivot, sum_terms, validate_pivot
from gaussjax.linalg.backends.unrolled.entries import Entry, EntryMatrix, EntryVector, dot, subtract_products


def solve_triangular(lower: EntryMatrix, x: EntryVector, transpose: bool) -> EntryVector:
    dim = len(x)
    solved: dict[int, Entry] = {}
    for i in reversed(range(dim)) if transpose else range(dim):
        coefficients = (lower[max(i, j)][min(i, j)] for j in solved)
        solved[i] = subtract_products(x[i], coefficients, solved.values()) * (1 / validate_pivot(lower[i][i]))
    return [solved[i] for i in range(dim)]


def compute_squared_mahalanobis(triangle: EntryMatrix, x: EntryVector, mean: EntryVector, inverted: bool) -> Entry:
    residual = list(map(compute_residual, x, mean))
    if inverted:
        whitened = [dot(row[: i + 1], residual) for i, row in enumerate(triangle)]
    else:
        whitened = solve_triangular(triangle, residual, False)
    return sum_terms(map(jnp.square, whitened))


def compute_log_abs_det(lower: EntryMatrix) -> Entry:
    return sum_terms(log_abs_pivot(row[i]) for i, row in enumerate(lower))
