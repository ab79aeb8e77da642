"""Conversions to and from distrax."""

from typing import Any

import distrax
from jax import Array
from tensorflow_probability.substrates.jax.distributions import RegisterKL

from gaussjax.core.annotations import SquareLike
from gaussjax.core.operation import operation
from gaussjax.core.shapes import Shape
from gaussjax.covariance import Dense, Diagonal
from gaussjax.distributions import Gaussian, kl_divergence
from gaussjax.interop.shared import build_mixture, check_not_overridden, from_normal, get_mode, make_unsupported_error


class Adapter(distrax.Distribution):
    """A gaussjax distribution, `model`, behind distrax's interface."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def event_shape(self) -> Shape:
        return (self.model.dim,)

    @property
    def batch_shape(self) -> Shape:
        return self.model.batch_shape

    def _sample_n(self, key: Any, n: int) -> Array:
        return self.model.sample(key, (n,))

    def log_prob(self, value: Any) -> Array:
        return self.model.log_prob(value)

    def entropy(self) -> Array:
        if not isinstance(self.model, Gaussian):
            raise NotImplementedError(f"A {type(self.model).__name__} has no entropy here.")
        return self.model.entropy()

    def mean(self) -> Array:
        return self.model.mean

    def mode(self) -> Array:
        return get_mode(self.model)

    def median(self) -> Array:
        return get_mode(self.model)

    def stddev(self) -> Array:
        return self.model.stddev

    def variance(self) -> Array:
        return self.model.variance

    def covariance(self) -> Array:
        return self.model.covariance_matrix

    def kl_divergence(self, other_dist: Any, **_: Any) -> Array:
        return _compute_kl(self, other_dist)

    def __getitem__(self, index: Any) -> "Adapter":
        return Adapter(self.model[index])


def convert(d: Any) -> Any:
    check_not_overridden(d, "log_prob", "distrax")
    match d:
        case Adapter():
            return d.model
        case distrax.MultivariateNormalDiag():
            return from_normal(d.loc, abs(d.scale_diag), 1)
        case distrax.MultivariateNormalTri() if d.is_lower:
            return Gaussian(d.loc, Dense.from_cholesky(d.scale.matrix))
        case distrax.MultivariateNormalFromBijector():
            return Gaussian(d.loc, _build_dense(d.scale.matrix))
        case distrax.MixtureSameFamily():
            return build_mixture(d.mixture_distribution.logits, convert(d.components_distribution))
        case distrax.Normal():
            return _convert_normal(d, 0)
        case distrax.Independent() if len(d.event_shape) == 1 and isinstance(d.distribution, distrax.Normal):
            return _convert_normal(d.distribution, 1)
    raise make_unsupported_error(d, "a normal, a multivariate normal, and a mixture of them")


@operation
def _build_dense(root: SquareLike) -> Dense:
    return Dense.from_wide_root(root)


def _convert_normal(normal: Any, event_ndim: int) -> Gaussian:
    check_not_overridden(normal, "log_prob", "distrax")
    if isinstance(normal, distrax.LogStddevNormal):
        return from_normal(normal.loc, normal.log_scale, event_ndim, Diagonal.from_log_scale)
    return from_normal(normal.loc, normal.scale, event_ndim)


def _compute_kl(p: Any, q: Any, **_: Any) -> Array:
    return kl_divergence(convert(p), convert(q))


# distrax dispatches KL divergences through TensorFlow Probability's registry.
RegisterKL(distrax.Distribution, Adapter)(_compute_kl)
