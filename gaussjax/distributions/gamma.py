"""The gamma function and the gamma distribution, in logs."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.modes import standard_promotion
from gaussjax.core.shapes import Shape

_MIN_STIRLING_ARGUMENT = 16.0


def log_gamma_ratio(a: Array, step: Array) -> Array:
    """log Γ(a + step) − log Γ(a), without the cancellation that direct subtraction has for a large `a`."""
    return log_scaled_gamma_ratio(a, step) + step * jnp.log(a)


def log_scaled_gamma_ratio(a: Array, step: Array) -> Array:
    """`log_gamma_ratio` − step · log a, which tends to 0 as a grows."""
    is_large = a >= _MIN_STIRLING_ARGUMENT
    small, large = jnp.where(is_large, 1, a), jnp.where(is_large, a, _MIN_STIRLING_ARGUMENT)
    stirling = (
        (large + step - 0.5) * jnp.log1p(step / large)
        - step
        + _compute_stirling_correction(large + step)
        - _compute_stirling_correction(large)
    )
    return jnp.where(is_large, stirling, gammaln(small + step) - gammaln(small) - step * jnp.log(small))


def _compute_stirling_correction(a: Array) -> Array:
    """The tail of Stirling's series."""
    return jnp.polyval(jnp.array([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], a.dtype), a**-2) / a


def sample_log_gamma(key: Array, a: Array, shape: Shape) -> Array:
    """Logs of Gamma(a) samples, differentiable in a. `jax.random.loggamma` would loop over the samples."""
    key, boost_key = jax.random.split(key)
    # Gamma(a) is Gamma(a + 1) U^(1/a). A direct sample of Gamma(a) could underflow.
    boost = jnp.log1p(-linalg.draw(jax.random.uniform, boost_key, shape, a.dtype)) / a
    return _attach_implicit_gradient(a + 1, _sample_marsaglia_tsang(key, lax.stop_gradient(a) + 1, shape)) + boost


def _sample_marsaglia_tsang(key: Array, a: Array, shape: Shape) -> Array:
    """For a ≥ 1, where over 95% of proposals are accepted. Each round proposes for the whole batch."""
    d = a - 1 / 3

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, normal_key, uniform_key = jax.random.split(state[0], 3)
        z = linalg.draw(jax.random.normal, normal_key, shape, a.dtype)
        u = linalg.draw(jax.random.uniform, uniform_key, shape, a.dtype)
        return key, linalg.map_elementwise(_keep_first_accepted, state[1], z, u, d)

    start = key, jnp.full(shape, -jnp.inf, a.dtype)
    return jnp.log(d) + varying.while_loop(lambda state: jnp.isneginf(state[1]).any(), propose, start)[1]


def _keep_first_accepted(accumulated: Array, z: Array, u: Array, d: Array) -> Array:
    """log(sample / d) of the first accepted proposal, or −inf until then. A NaN is accepted, so that the loop ends."""
    t = z / (3 * jnp.sqrt(d))
    log_root = jnp.log1p(jnp.maximum(t, -1))
    rejected = jnp.log(u) > d * (3 * (log_root - t) + t**2 * (1.5 - t))
    return jnp.where(jnp.isneginf(accumulated) & ~rejected, 3 * log_root, accumulated)


@jax.custom_jvp
def _attach_implicit_gradient(_: Array, log_draw: Array) -> Array:
    """The identity, with the implicit reparameterisation gradient: the derivative in a at a fixed quantile."""
    return log_draw


@_attach_implicit_gradient.defjvp
@standard_promotion()
def _apply_implicit_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    a, draw = jnp.broadcast_arrays(primals[0], jnp.exp(primals[1]))
    return _attach_implicit_gradient(*primals), tangents[0] * (lax.random_gamma_grad(a, draw) / draw)
