"""Decompositions of many small matrices without LAPACK: one-sided Jacobi, and the Newton-Schulz iteration."""

import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core import varying
from gaussjax.core.nan import propagate_nan
from gaussjax.core.shapes import Square, Vector
from gaussjax.linalg.arrays import replace_zeros, split_axis, sum_terms
from gaussjax.linalg.backends import reference
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cpu.fusion import insert_optimization_barrier
from gaussjax.linalg.backends.cpu.panels import iota, run_steps
from gaussjax.linalg.backends.cpu.tiles import run_batch_last

_MAX_SWEEPS = 30
_MAX_POLAR_STEPS = 30  # each lifts a small singular value by half, so they reach a condition number of 1e4


def jacobi_svd_tiled(backend: Backend, matrix: Square) -> tuple[Square, Vector]:
    vectors, values = run_batch_last(backend, _compute_left_svd, matrix)
    return vectors, values[..., 0, :]


def _compute_left_svd(a: Array) -> tuple[Array, Array]:
    """Rotating pairs of rows of [A I] until those of A are orthogonal leaves [Σ Vᵀ  Uᵀ]."""
    dim, half = len(a), (len(a) + 1) // 2
    scale = replace_zeros(jnp.abs(a).max((0, 1)))
    rows = jnp.concatenate([a / scale, (iota(a) == iota(a, 1)).astype(a.dtype)], 1)
    rows = jnp.concatenate([rows, jnp.zeros_like(rows[: 2 * half - dim])])
    eps, barrier = jnp.finfo(a.dtype).eps, insert_optimization_barrier

    def dot(p: Array, q: Array) -> Array:
        return sum_terms(map(jnp.multiply, split_axis(p, 1)[:dim], split_axis(q, 1)[:dim]))

    def rotate_pairs(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Rotate each upper row with the lower one opposite, then pair them anew in round-robin order."""
        upper, lower, squared_cosine = state
        p, q, pq = barrier(dot(upper, upper)), barrier(dot(lower, lower)), barrier(dot(upper, lower))
        ratio = (q - p) / replace_zeros(2 * pq)
        tangent = barrier(jnp.where(pq == 0, 0, 1 / (ratio + jnp.copysign(jnp.sqrt(1 + ratio**2), ratio))))
        cosine = barrier(1 / jnp.sqrt(1 + tangent**2))
        squared_cosine = jnp.fmax(squared_cosine, jnp.where(jnp.minimum(p, q) > eps**4, (pq / p) * (pq / q), 0))
        upper, lower = barrier(cosine * (upper - tangent * lower)), barrier(cosine * (lower + tangent * upper))
        if half > 1:
            upper, lower = (
                jnp.concatenate([upper[:1], lower[:1], upper[1:-1]]),
                jnp.concatenate([lower[1:], upper[-1:]]),
            )
        return upper, lower, squared_cosine

    def sweep(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        count, upper, lower, squared_cosine = state
        return count + 1, *run_steps(2 * half - 1, rotate_pairs, (upper, lower, jnp.zeros_like(squared_cosine)))

    # A sweep squares the cosines between rows, and returns each row to its index.
    init = jnp.int32(0), rows[:half], rows[half:], jnp.ones_like(rows[:half, :1])
    _, upper, lower, _ = varying.while_loop(lambda s: (s[0] < _MAX_SWEEPS) & (s[3].max() > eps / 16), sweep, init)
    rows = jnp.concatenate([upper, lower])[:dim]
    vectors = rows[:, dim:]
    vectors, values = vectors / jnp.sqrt(dot(vectors, vectors)), jnp.sqrt(dot(rows, rows) / dot(vectors, vectors))
    return _sort_descending(propagate_nan(vectors, values), scale * values)


def _sort_descending(rows: Array, values: Array) -> tuple[Array, Array]:
    """The rows as columns and the values as a row, largest first."""
    index = iota(values)
    ranks = sum_terms((other > values) + ((other == values) & (k < index)) * 1 for k, other in enumerate(values))
    ranks = insert_optimization_barrier(ranks)

    def permute(array: Array) -> Array:
        pairs = zip(ranks, insert_optimization_barrier(array), strict=True)
        return sum_terms(jnp.where(rank == index, row, 0 * row) for rank, row in pairs).swapaxes(0, 1)

    return permute(rows), permute(values)


def polar_newton_schulz(backend: Backend, matrix: Square) -> Square:
    """If the iteration stalls, as it does at low rank, the SVD takes over."""
    dim = matrix.shape[-1]

    def step(state: tuple[Array, Square, Array]) -> tuple[Array, Square, Array]:
        count, rotation, _ = state
        defect = jnp.eye(dim, dtype=matrix.dtype) - backend.run("matmul", rotation.mT, rotation)
        error = jnp.nanmax(backend.run("sum_last_axis", defect, map_fn=jnp.square), initial=0)
        return (
            count + 1,
            rotation + backend.run("matmul", rotation, defect / 2),
            error > jnp.finfo(error.dtype).eps / dim,
        )

    magnitude = jnp.abs(matrix)
    bound = jnp.sqrt(magnitude.sum(-1).max(-1)) * jnp.sqrt(magnitude.sum(-2).max(-1))  # on the largest singular value
    init = jnp.int32(0), matrix / replace_zeros(bound)[..., None, None], jnp.ones_like(bound, bool).all()
    _, rotation, has_stalled = varying.while_loop(lambda state: state[2] & (state[0] < _MAX_POLAR_STEPS), step, init)
    return lax.cond(has_stalled, lambda: reference.polar(backend, matrix), lambda: rotation)
