"""The distribution of a Gaussian's Mahalanobis distance. Its degrees of freedom are an integer, at most `dim`."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, gammaln, ndtri, xlogy

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.modes import standard_promotion
from gaussjax.core.nan import fill_where


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def mass_outside(radius: Array, dof: Array, dim: int) -> Array:
    """The survival function of the chi distribution, P(χ(dof) > radius)."""
    y, a = jnp.minimum(radius**2 / 2, jnp.finfo(radius.dtype).max), jnp.maximum(dof, 1) / 2
    tail = jnp.exp(a * jnp.log(y) - y - gammaln(a)) * _compute_nearer_tail(y, a, dim)
    return jnp.where(dof == 0, 0 * y, jnp.where(y < a, 1 - tail, tail))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def radius_containing(mass: Array, dof: Array, dim: int) -> Array:
    """The chi quantile, by Halley's method on the log of a tail, which is concave in t = log(radius² / 2)."""
    is_endpoint = (mass == 0) | (mass == 1)
    p, a = jnp.where(is_endpoint, 0.5, mass), jnp.maximum(dof, 1) / 2

    def apply_halley_step(_: Array, t: Array) -> Array:
        y = linalg.map_elementwise(jnp.exp, t)
        inverse_slope, sign = _compute_nearer_tail(y, a, dim), jnp.where(y < a, 1, -1)
        excess = sign * (a * t - y - gammaln(a) + jnp.log(inverse_slope) - jnp.log(jnp.where(y < a, p, 1 - p)))
        relative_curvature = inverse_slope * (a - y) - sign  # f'' / f'², for f = log tail
        return t - excess * inverse_slope / jnp.clip(1 - excess * relative_curvature / 2, 0.5, 2)

    wilson_hilferty = a * (1 - 1 / (9 * a) + ndtri(p) / jnp.sqrt(9 * a)) ** 3
    t = jnp.fmax(jnp.log(jnp.maximum(wilson_hilferty, 0)), (jnp.log(p) + gammaln(a + 1)) / a)
    t = varying.fori_loop(0, 3 if t.dtype == jnp.float32 else 4, apply_halley_step, t)
    radius = jnp.where(is_endpoint, fill_where(mass == 1, jnp.inf, t.dtype), 2**0.5 * jnp.exp(t / 2))
    return jnp.where(dof == 0, 0 * mass, radius)


@mass_outside.defjvp
@standard_promotion()
def _mass_outside_jvp(dim: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return mass_outside(*primals, dim), -_compute_density(*primals) * tangents[0]


@radius_containing.defjvp
@standard_promotion()
def _radius_containing_jvp(dim: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    radius = radius_containing(*primals, dim)
    return radius, linalg.safe_reciprocal(_compute_density(radius, primals[1])) * tangents[0]


def _compute_density(radius: Array, dof: Array) -> Array:
    is_zero = jnp.isinf(radius) | (dof == 0)
    radius, a = jnp.where(is_zero, 1, radius), jnp.maximum(dof, 1) / 2
    return jnp.where(is_zero, 0, jnp.exp(xlogy(2 * a - 1, radius) - radius**2 / 2 - (a - 1) * math.log(2) - gammaln(a)))


def _compute_nearer_tail(y: Array, a: Array, dim: int) -> Array:
    """The mass of Gamma(a) beyond y, on the side away from its mean, in units of y times the density there.

    Either tail is a series of decreasing terms. The upper one has ⌊a⌋, plus an `erfc` term if a is not an integer.
    """
    digits = -math.log(jnp.finfo(y.dtype).eps)
    count = int(math.sqrt(digits * dim) + digits / 2)  # the terms decay like exp(−j² / 2a)
    is_lower_tail, inverse = y < a, 1 / y
    is_far = y > -0.75 * math.log(jnp.finfo(y.dtype).tiny)  # `erfc` underflows; more terms give its asymptotic series
    end = 1 - 30 * is_far.astype(y.dtype)

    def add_term(i: Array, series: Array) -> Array:
        j = (count - i).astype(y.dtype)
        return 1 + series * jnp.where(is_lower_tail, y * (1 / (a + j)), inverse * jnp.where(a - j < end, 0, a - j))

    series = linalg.fold_series(add_term, count, jnp.ones_like(y * a))
    rest = jnp.where((a % 1 == 0) | is_far, 0, erfc(jnp.sqrt(y)) * jnp.exp(y + gammaln(a) - a * jnp.log(y)))
    return jnp.where(is_lower_tail, series / a, jnp.where(a < end, 0, series * inverse) + rest)
