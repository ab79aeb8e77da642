"""Ridge regression by factoring y together with the design, which spares an orthonormal basis as large as it is."""

import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core.shapes import Matrix, Square, Vector, pad_to
from gaussjax.linalg.arrays import concatenate, count_matrices, spans_batch
from gaussjax.linalg.backends import tuning
from gaussjax.linalg.backends.base import Backend, Kernel


def select_weighted_ridge(_: Backend, design: Matrix, weight: Vector, y: Vector) -> Kernel | None:
    is_batch = count_matrices(design) >= tuning.MIN_AUGMENTED_BATCH_SIZE
    return solve_augmented_batch if is_batch and spans_batch(design, weight[..., None], y[..., None]) else None


def select_tall_ridge(_: Backend, design: Matrix, y: Vector) -> Kernel | None:
    return solve_augmented_tall if spans_batch(design, y[..., None]) else None


def solve_augmented_batch(backend: Backend, design: Matrix, weight: Vector, y: Vector) -> tuple[Square, Vector]:
    identity = pad_to(jnp.eye(design.shape[-1], dtype=design.dtype), design.ndim)
    row = (weight * y)[..., None, :]
    lower, projected, _ = backend.run("block_lq", design.mT, identity, row, graded=False, triangular=False)
    return lower, backend.run("solve", lower, projected[..., 0, :], transpose=True)


def solve_augmented_tall(backend: Backend, design: Matrix, y: Vector) -> tuple[Square, Vector]:
    """A close fit gets one step of iterative refinement."""
    design, y = backend.run("materialize", design), backend.run("materialize", y)  # frees what they came from

    def improve(residual: Vector, guess: Vector) -> tuple[Square, Vector, Array]:
        penalty = concatenate([jnp.eye(design.shape[-1], dtype=design.dtype), -guess[..., None]], -1)
        augmented = concatenate([concatenate([design, residual[..., None]], -1), penalty], -2)
        triangle = backend.run("lq", augmented.mT, graded=False, ends_triangular=False)[0]
        lower, explained, unexplained = triangle[..., :-1, :-1], triangle[..., -1, :-1], triangle[..., -1, -1]
        is_close = jnp.sum(explained**2, -1) > (tuning.MAX_UNREFINED_FIT_RATIO * unexplained) ** 2
        return lower, guess + backend.run("solve", lower, explained, transpose=True), is_close

    lower, solution, is_close = improve(y, jnp.zeros(design.shape[-1], design.dtype))
    return lower, lax.cond(
        is_close.any(), lambda: improve(y - backend.run("matvec", design, solution), solution)[1], lambda: solution
    )
