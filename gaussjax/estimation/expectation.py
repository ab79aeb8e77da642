"""The E-step that mixtures and missing values share: each component's expected moments."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax import linalg
from gaussjax.core.pytree import append_batch_axis, pad_batch
from gaussjax.core.shapes import Mask, Rows, Scalar, Vector, Weights
from gaussjax.covariance import factorize
from gaussjax.distributions import Gaussian, Mixture
from gaussjax.distributions.gaussian import condition_with_log_prob
from gaussjax.estimation.dataset import Dataset


class ExpectedMoments(NamedTuple):
    log_likelihood: Scalar
    counts: Array  # (k,)
    means: Array  # (k, d)
    scatters: Array  # (k, d, d), or only their diagonals


def run_e_step(model: Mixture, data: Dataset, correlated: bool) -> ExpectedMoments:
    """One pass over the rows, a tile at a time, so that no n × k × d array is made."""
    components = append_batch_axis(model.components)
    log_weights = jax.nn.log_softmax(model.logits)[:, None]

    def sum_tile(weights: Weights, x: Rows, mask: Mask | None) -> tuple[Array, ...]:
        conditional, log_density = (
            (None, components.log_prob(x)) if mask is None else condition_with_log_prob(components, x, mask)
        )
        log_prob = linalg.log_sum_exp((log_weights + log_density).T)
        responsibilities = weights * jnp.exp(log_weights + log_density - log_prob)
        # Centered on the current means, the second moments do not cancel.
        first, second = linalg.sum_centered_rows(
            x if conditional is None else conditional.mean, model.components.mean, responsibilities, correlated
        )
        if conditional is not None:
            second += _sum_covariances(conditional, responsibilities, correlated)
        return jnp.sum(weights * log_prob), responsibilities.sum(-1), first, second

    row_size = len(log_weights) * model.dim * (model.dim if data.mask is not None and correlated else 1)
    log_likelihood, counts, first, second = linalg.sum_over_tiles(
        sum_tile, data.weights, data.x, data.mask, row_size=row_size
    )
    shift, scatters = linalg.center_moments(first, second, jnp.maximum(counts, jnp.finfo(counts.dtype).tiny ** 0.5))
    return ExpectedMoments(log_likelihood, counts, model.components.mean + shift, scatters)


def _sum_covariances(conditional: Gaussian, responsibilities: Array, correlated: bool) -> Array:
    if not correlated:
        return jnp.sum(responsibilities[..., None] * conditional.cov.diagonal(), -2)
    scale, root, _ = factorize(conditional.cov)
    shared = 0 if root is None else linalg.sum_grams(root, responsibilities)
    own = 0 if scale is None else linalg.diagonal_matrix(jnp.sum(responsibilities[..., None] * scale**2, -2))
    return jnp.asarray(shared + own)


def run_gaussian_e_step(model: Gaussian, data: Dataset) -> ExpectedMoments:
    """For a single Gaussian."""
    expected = run_e_step(Mixture.from_leaves(jnp.zeros(1, model.dtype), pad_batch(model, 1)), data, True)
    return ExpectedMoments(expected.log_likelihood, *(value[0] for value in expected[1:]))


def shift_mean(model: Gaussian, offset: Vector) -> Gaussian:
    return Gaussian.from_leaves(model.mean + offset, model.cov)
