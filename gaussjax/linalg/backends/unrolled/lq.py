"""Re-triangularisation: by modified Gram-Schmidt in general, and by Givens rotations for triangular blocks."""

import functools
import operator

import jax.numpy as jnp

from gaussjax.linalg.arrays import replace_zeros, sum_terms
from gaussjax.linalg.backends.unrolled.entries import Entry, EntryMatrix, EntryVector, dot, multiply, subtract_products

Rotation = tuple[Entry, Entry]  # the cosine and the sine


def compute_gram_schmidt(rows: EntryMatrix, step_count: int) -> tuple[EntryMatrix, EntryMatrix, EntryMatrix]:
    """The first `step_count` columns of L and rows of Q, and what is left of the later rows.

    A zero row gives a zero row and column of L, and a zero row of Q.
    """
    rows, basis = list(rows), []
    lower: EntryMatrix = [[None] * step_count for _ in rows]
    for j in range(step_count):
        pivot_row = rows[j]
        square = dot(pivot_row, pivot_row)
        inverse_square = 1 / replace_zeros(square)
        inverse_length = jnp.sqrt(inverse_square)
        lower[j][j] = square * inverse_length
        basis.append([multiply(entry, inverse_length) for entry in pivot_row])
        for i in range(j + 1, len(rows)):
            product = dot(rows[i], pivot_row)
            lower[i][j] = product * inverse_length
            # An equal row must cancel exactly, and division on a GPU is not correctly rounded.
            multiple = jnp.where(product == square, 1, product * inverse_square)
            rows[i] = [subtract_products(a, [multiple], [b]) for a, b in zip(rows[i], pivot_row, strict=True)]
    return lower, basis, rows[step_count:]


def compute_rotations(dense: EntryMatrix, lower: EntryMatrix) -> tuple[EntryMatrix, list[list[Rotation]]]:
    """Rotate the columns of `dense` into those of `lower`, a row at a time. Returns the new factor and the rotations.

    Each row's rotations start from its last column, which keeps a triangle that lies below `dense` triangular.
    """
    dense, lower, rotations = list(dense), [list(row) for row in lower], []
    for j in range(len(dense)):
        pivot, sweep = lower[j][j], []
        square = pivot * pivot
        for entry in reversed(dense[j]):
            square = square + entry * entry
            inverse_length = 1 / jnp.sqrt(replace_zeros(square))
            sweep.append((jnp.where(square == 0, 1, pivot * inverse_length), entry * inverse_length))
            pivot = square * inverse_length
        lower[j][j] = pivot
        for i in range(j + 1, len(dense)):
            dense[i], lower[i][j] = apply_rotations(sweep, dense[i], lower[i][j])
        rotations.append(sweep)
    return lower, rotations


def apply_rotations(sweep: list[Rotation], row: EntryVector, pivot_entry: Entry) -> tuple[EntryVector, Entry]:
    """One sweep of `compute_rotations` on another row, and on its entry in the pivot's column."""
    rotated = []
    for (cosine, sine), entry in zip(sweep, reversed(row), strict=True):
        rotated.append(subtract_products(multiply(cosine, entry), [sine], [pivot_entry]))
        pivot_entry = sum_terms([multiply(cosine, pivot_entry), multiply(sine, entry)])
    return rotated[::-1], pivot_entry


def subtract_equal_row(
    head: EntryVector, tail: EntryVector, heads: EntryMatrix, tails: EntryMatrix
) -> tuple[EntryVector, EntryVector, EntryVector]:
    """Subtract from [head tail] the first row of [heads tails] with an equal head. Also returns its one-hot weights.

    Such a row, as under a sensor that reads one coordinate, would be rotated down to its rounding error. The
    subtraction is exact, and `add_rows` with the same weights undoes it in the factor.
    """
    weights, is_unmatched = [], True
    for other in heads:
        is_equal = functools.reduce(operator.and_, map(operator.eq, head, other))
        weights.append((is_equal & is_unmatched).astype(head[0].dtype))
        is_unmatched = ~is_equal & is_unmatched
    tail = [subtract_products(entry, weights, (row[j] for row in tails)) for j, entry in enumerate(tail)]
    return [jnp.where(is_unmatched, entry, 0) for entry in head], tail, weights


def add_rows(row: EntryVector, weights: EntryVector, rows: EntryMatrix) -> EntryVector:
    return [sum_terms([entry, dot(weights, (other[j] for other in rows))]) for j, entry in enumerate(row)]
