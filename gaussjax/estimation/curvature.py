"""The second-order test of a stationary point: a search for lower loss along flat or negatively curved directions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.shapes import Matrix, Scalar, Vector

_MAX_LANCZOS_STEPS = 30
_MAX_FLAT_AXES = 4
_FLAT_CURVATURE = 0.02  # a well-determined parameter has a curvature near 1
# Linear spacing crosses a plateau in a log parameter. At a spacing of 2, the interval of lengths that lower the loss
# is skipped only if its best decrease is under about 15 rounding errors.
_STEP_LENGTHS = np.concatenate([2.0 ** np.arange(-5, 2), np.arange(4, 90, 2)])
_SIGNED_STEP_LENGTHS = np.stack([_STEP_LENGTHS, -_STEP_LENGTHS], -1).ravel()


def find_descent_step(
    loss: Callable[[Vector], Scalar], origin: Vector, rounding_error: Scalar, enabled: Array
) -> tuple[Vector, Array, Vector]:
    """A step from the stationary point `origin` that lowers `loss`, whether there is one, and each axis's curvature.

    The decrease must exceed `rounding_error` plus what the remaining gradient explains. Nothing is evaluated
    in the loops unless `enabled`.
    """
    value, gradient = lax.stop_gradient(jax.value_and_grad(loss)(origin))
    basis, products = _run_lanczos(loss, origin, enabled)
    projected = linalg.matmul(basis, products.mT)
    ritz_values, ritz_vectors = linalg.eigh((projected + projected.mT) / 2)
    # The norms of the Hessian's rows, which are exact when the basis is complete.
    row_norms = linalg.norm(products.mT) * (origin.size / len(basis)) ** 0.5
    axes = jnp.argsort(row_norms)[:_MAX_FLAT_AXES]
    lowest = linalg.matvec(basis.mT, ritz_vectors[:, 0])
    directions = jnp.concatenate([lowest[None], jax.nn.one_hot(axes, origin.size, dtype=origin.dtype)])
    is_candidate = enabled & (jnp.concatenate([ritz_values[:1], row_norms[axes]]) < _FLAT_CURVATURE)
    directions = directions[jnp.argsort(~is_candidate)]
    lengths = jnp.asarray(_SIGNED_STEP_LENGTHS, origin.dtype)

    def try_step(index: Array, best: tuple[Vector, Scalar]) -> tuple[Vector, Scalar]:
        best_step, best_decrease = best
        direction, length = directions[index // len(lengths)], lengths[index % len(lengths)]
        decrease = value - lax.stop_gradient(loss(origin + length * direction))
        first_order = 2 * jnp.abs(jnp.sum(gradient * direction)) * jnp.minimum(jnp.abs(length), 1)
        is_better = jnp.isfinite(decrease) & (decrease > rounding_error + jnp.maximum(best_decrease, first_order))
        return jnp.where(is_better, length * direction, best_step), jnp.where(is_better, decrease, best_decrease)

    trial_count = is_candidate.sum(dtype=jnp.int32) * len(lengths)
    step, decrease = varying.fori_loop(
        jnp.int32(0), trial_count, try_step, (jnp.zeros_like(origin), jnp.zeros_like(value))
    )
    return step, decrease > 0, jnp.sum(basis * products, 0) / linalg.replace_zeros(jnp.sum(basis**2, 0))


def _run_lanczos(loss: Callable[[Vector], Scalar], origin: Vector, enabled: Array) -> tuple[Matrix, Matrix]:
    """Orthonormal rows that span a Krylov subspace of the Hessian, and the Hessian's product with each."""
    step_count = min(origin.size, _MAX_LANCZOS_STEPS)

    def extend_basis(index: Array, carry: tuple[Matrix, Matrix, Vector]) -> tuple[Matrix, Matrix, Vector]:
        basis, products, vector = carry
        for _ in range(3):  # after a breakdown the first pass leaves only rounding error, which takes two more
            vector -= linalg.matvec(basis.mT, linalg.matvec(basis, vector))
            vector *= linalg.safe_reciprocal(linalg.norm(vector))
        product = lax.stop_gradient(jax.jvp(jax.grad(loss), (origin,), (vector,))[1])
        product = jnp.where(jnp.isfinite(product), product, 0)
        return basis.at[index].set(vector), products.at[index].set(product), product

    zeros = jnp.zeros((step_count, origin.size), origin.dtype)
    start = jnp.asarray(np.random.default_rng(0).standard_normal(origin.size), origin.dtype)
    stop = enabled.astype(jnp.int32) * step_count
    return varying.fori_loop(jnp.int32(0), stop, extend_basis, (zeros, zeros, start))[:2]
