"""Starting points for a mixture."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.shapes import Vector
from gaussjax.covariance import Diagonal
from gaussjax.distributions import Gaussian, Mixture
from gaussjax.estimation.dataset import Dataset
from gaussjax.estimation.expectation import run_e_step, shift_mean

_SHARPNESS = 0.25  # of the variance that the seeds leave, so that the first partition is nearly hard
_PROBE_COUNT = 8  # draws from each component at which the densities are compared
_DUPLICATE_TOLERANCE = 0.1  # nats


def seed_mixture(key: Array, data: Dataset, count: int, refinements: Array, variances: Vector) -> Mixture:
    """Spherical components, on data scaled by `variances`, at k-means++ seeds moved by some steps of soft k-means."""
    variances = jnp.where(variances == 0, 1, variances)

    def add_seed(state: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], Vector]:
        nearest, probabilities = state
        # Gumbel-max, and a sum over the selected row, since `categorical` and an index would gather sharded rows.
        scores = jnp.log(jnp.where(probabilities.sum() > 0, probabilities, data.weights)) + jax.random.gumbel(
            key, probabilities.shape, probabilities.dtype
        )
        is_selected = (scores == scores.max())[:, None]
        center = jnp.sum(jnp.where(is_selected, data.x, 0), 0) / is_selected.sum(dtype=probabilities.dtype)
        difference = data.x - center if data.mask is None else jnp.where(data.mask, data.x - center, 0)
        nearest = jnp.minimum(nearest, linalg.sum_last_axis(difference**2 / variances))
        return (nearest, data.weights * nearest), center

    start = jnp.full_like(data.weights, jnp.inf), data.weights
    (_, probabilities), centers = varying.scan(add_seed, start, jax.random.split(key, count))
    unexplained = variances * (probabilities.sum() / (data.weights.sum() * len(variances)))
    minimum = 1e-4 * jnp.where(data.robust_variances == 0, 1, data.robust_variances)
    cov = Diagonal.from_scatter(_SHARPNESS * jnp.maximum(unexplained, minimum)[None])

    def build_mixture(centers: Array) -> Mixture:
        return Mixture.from_leaves(jnp.zeros(count, centers.dtype), Gaussian.from_leaves(centers, cov))

    return build_mixture(
        varying.fori_loop(
            0, refinements, lambda _, centers: run_e_step(build_mixture(centers), data, False).means, centers
        )
    )


def separate_duplicates(key: Array, model: Mixture, em_step: Callable[[Mixture], Mixture]) -> Mixture:
    """Move apart the components that have nearly the same density, which EM would never separate.

    If there are any, `em_step` first fits the components to the data, so that the offsets have the data's scale.
    """
    probe_key, offset_key = jax.random.split(key)
    components = lax.stop_gradient(model.components)
    probes = components.sample(probe_key, (_PROBE_COUNT,))
    log_densities = components.log_prob(probes[:, :, None])
    differences = jnp.abs(log_densities - linalg.diagonal(log_densities)[..., None]).max(0)
    is_same = (jnp.maximum(differences, differences.T) < _DUPLICATE_TOLERANCE) | jnp.eye(len(differences), dtype=bool)
    groups = is_same.astype(model.dtype)

    def separate() -> Mixture:
        fitted = em_step(model)
        draws = fitted.components.sample(offset_key) - fitted.components.mean
        offsets = draws - linalg.matmul(groups / groups.sum(-1, keepdims=True), draws)
        offsets *= linalg.safe_reciprocal(linalg.norm(fitted.components.cov.whiten(offsets)))[:, None]
        is_duplicate = is_same.sum(-1, keepdims=True) > 1
        return Mixture.from_leaves(fitted.logits, shift_mean(fitted.components, jnp.where(is_duplicate, offsets, 0)))

    return lax.cond(is_same.sum() > len(is_same), separate, lambda: model)
