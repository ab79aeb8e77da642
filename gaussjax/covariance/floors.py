"""The likelihood that a variance floor adds to a mixture."""

import jax.numpy as jnp
from jax import Array

from gaussjax import linalg
from gaussjax.core.shapes import Scalar, Vector
from gaussjax.covariance.base import Covariance
from gaussjax.covariance.diagonal import is_diagonal
from gaussjax.covariance.root import compute_cholesky


def compute_floor_penalty(cov: Covariance, shares: Vector, floor: Array, fallback: Vector) -> tuple[Scalar, Array]:
    """The log-likelihood per row that is lost if each floored variance becomes the pooled within-component one.

    Args:
        cov: The k components' covariances, or one that they share.
        shares: `(k,)`, the components' weights.
        floor: `(k, d)`, or `(1, d)` for a shared covariance.
        fallback: `(d,)`, the variances to use in a direction where the pooled variance is itself on the floor.

    Returns:
        That loss, and whether every component is floored in a direction where the pooled variance is not.
    """

    def pool(values: Array) -> Array:
        return jnp.sum(shares * values.T, -1).T

    if not is_diagonal(cov):
        root, unit = compute_cholesky(cov), jnp.sqrt(floor)[..., None]
        # The precision's largest eigenvalues are accurate, where the covariance's smallest are not.
        precisions, axes = linalg.eigh(linalg.gram(linalg.invert(root / unit).mT))
        axes = jnp.where(precisions[..., None, :] > 0.5, axes, 0)
        # Within the floored subspace, use the eigenvectors of the pooled covariance.
        scaled = pool(linalg.gram(root)) / unit / unit.mT
        pooled, rotation = linalg.eigh(linalg.matmul(linalg.matmul(axes.mT, scaled), axes))
        squares = linalg.matmul(axes, rotation).mT ** 2
        is_floored = linalg.sum_last_axis(squares) > 0.5
        pooled_floor, fallback = linalg.matvec(squares, pool(floor) / floor), linalg.matvec(squares, fallback / floor)
    else:
        floor, fallback = (type(cov).from_scatter(variances).diagonal() for variances in (floor, fallback))
        is_floored = cov.diagonal() < 2 * floor
        pooled, pooled_floor, fallback = pool(cov.diagonal()) / floor, pool(floor) / floor, fallback / floor
    is_pooled_floored = pooled < 4 * pooled_floor
    ratios = jnp.where(is_pooled_floored, fallback, pooled)
    penalty = pool(linalg.sum_last_axis(jnp.log(jnp.where(is_floored, jnp.maximum(ratios, 1), 1)))) / 2
    return penalty, (is_floored & ~is_pooled_floored).any(-1).all()
