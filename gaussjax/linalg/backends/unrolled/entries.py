"""Arithmetic on entries."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from gaussjax.linalg.arrays import sum_terms

Entry: TypeAlias = Any  # an array, or None for zero
EntryVector: TypeAlias = list[Entry]
EntryMatrix: TypeAlias = list[EntryVector]


def multiply(a: Entry, b: Entry) -> Entry:
    return None if a is None or b is None else a * b


def dot(a: Iterable[Entry], b: Iterable[Entry]) -> Entry:
    return sum_terms(map(multiply, a, b))


def subtract_products(minuend: Entry, a: Iterable[Entry], b: Iterable[Entry]) -> Entry:
    """`minuend - dot(a, b)`, a term at a time so that each step is one fused multiply-add."""
    for product in map(multiply, a, b):
        if product is not None:
            minuend = -product if minuend is None else minuend - product
    return minuend


def keep_lower(matrix: EntryMatrix) -> EntryMatrix:
    """Mark as zero the upper triangle of the trailing square block."""
    offset = len(matrix[0]) - len(matrix)
    return [[entry if j <= i + offset else None for j, entry in enumerate(row)] for i, row in enumerate(matrix)]
