"""Conversions to and from NumPyro."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.kl import kl_divergence as numpyro_kl

from gaussjax.core.shapes import Shape
from gaussjax.covariance import Dense, LowRank
from gaussjax.distributions import Gaussian, Mixture, StudentT, kl_divergence
from gaussjax.interop.shared import (
    broadcast_array,
    build_mixture,
    check_not_overridden,
    from_normal,
    get_mode,
    make_unsupported_error,
)


class Adapter(dist.Distribution):
    """A gaussjax distribution, `model`, behind NumPyro's interface."""

    arg_constraints: dict[str, Any] = {}
    support = constraints.real_vector
    pytree_data_fields = ("model",)

    def __init__(self, model: Any) -> None:
        self.model = model
        super().__init__(model.batch_shape, (model.dim,), validate_args=False)

    # Read from the leaves, so that an adapter can pass through `vmap`.
    @property
    def batch_shape(self) -> Shape:
        return self.model.batch_shape

    def expand(self, batch_shape: Shape) -> "Adapter":
        """Expand the model itself.

        Inside `scan`, NumPyro's `ExpandedDistribution` needs a `batch_shape` that is not read from the leaves, and
        would otherwise confuse the time axis with a plate's.
        """
        return Adapter(_expand_model(self.model, super().expand(batch_shape).batch_shape))

    @property
    def has_rsample(self) -> bool:
        return not isinstance(self.model, Mixture)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Array:
        return self.model.sample(key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.model.log_prob(value)

    def entropy(self) -> Array:
        if not isinstance(self.model, Gaussian):
            raise NotImplementedError(f"A {type(self.model).__name__} has no entropy here.")
        return self.model.entropy()

    @property
    def mean(self) -> Array:
        return self.model.mean

    @property
    def mode(self) -> Array:
        return get_mode(self.model)

    @property
    def variance(self) -> Array:
        return self.model.variance

    @property
    def covariance_matrix(self) -> Array:
        return self.model.covariance_matrix


def _expand_model(model: Any, batch_shape: Shape) -> Any:
    """Broadcast to `batch_shape`, with a shared covariance still stored once."""
    match model:
        case Gaussian():
            return Gaussian.from_broadcast_leaves(jnp.broadcast_to(model.mean, (*batch_shape, model.dim)), model.cov)
        case StudentT():
            return StudentT.from_broadcast_leaves(model.log_dof, _expand_model(model._gaussian, batch_shape))
        case Mixture():
            logits = jnp.broadcast_to(model.logits, batch_shape + model.logits.shape[-1:])
            return Mixture.from_broadcast_leaves(logits, model.components)
    return model.broadcast_to(batch_shape)


def convert(d: Any) -> Any:
    check_not_overridden(d, "log_prob", "numpyro")
    match d:
        case Adapter():
            return d.model
        case dist.MultivariateNormal():
            return Gaussian(d.mean, Dense.from_cholesky(d.scale_tril))
        case dist.LowRankMultivariateNormal():
            return Gaussian(d.mean, LowRank(d.cov_factor, d.cov_diag))
        case dist.MultivariateStudentT():
            loc = broadcast_array(d.loc, d.batch_shape + d.event_shape)
            return StudentT(d.df, loc, Dense.from_cholesky(d.scale_tril))
        case dist.MixtureSameFamily():
            return build_mixture(d.mixing_distribution.logits, convert(d.component_distribution))
        case dist.ExpandedDistribution():
            return convert(d.base_dist).broadcast_to(d.batch_shape)
        case dist.Normal():
            return from_normal(d.loc, d.scale, 0)
        case dist.Independent() if len(d.event_shape) == 1 and isinstance(_unwrap_expanded(d.base_dist), dist.Normal):
            normal = _unwrap_expanded(d.base_dist)
            check_not_overridden(normal, "log_prob", "numpyro")
            return from_normal(broadcast_array(normal.loc, d.batch_shape + d.event_shape), normal.scale, 1)
    raise make_unsupported_error(d, "a normal, a multivariate normal or t, and a mixture of normals")


def _unwrap_expanded(d: Any) -> Any:
    return d.base_dist if isinstance(d, dist.ExpandedDistribution) else d


def _compute_kl(p: Any, q: Any) -> Array:
    try:
        pair = convert(p), convert(q)
    except ValueError:
        raise NotImplementedError from None  # NumPyro then estimates the divergence by sampling
    if not all(isinstance(each, Gaussian) for each in pair):
        raise NotImplementedError
    return kl_divergence(*pair)


for _other in (Adapter, dist.MultivariateNormal, dist.LowRankMultivariateNormal, dist.Independent):
    numpyro_kl.add((Adapter, _other), _compute_kl)
    numpyro_kl.add((_other, Adapter), _compute_kl)
