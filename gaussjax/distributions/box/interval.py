"""The standard normal distribution on an interval, accurate in relative terms in both tails."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, ndtri

from gaussjax.core.modes import standard_promotion

# Finite substitutes for infinities, which would make derivatives NaN.
INFINITE_BOUND = 1e9  # standard deviations
LOG_ZERO = -1e30
_MAX_ARGUMENT = 1e12  # its square is far below |LOG_ZERO|
_LOG_SQRT_2PI = math.log(2 * math.pi) / 2


def get_rank_tolerance(x: Array) -> float:
    """The norm below which the residual of a unit vector of `x.dtype` is rounding error."""
    return 16 * float(jnp.finfo(x.dtype).eps)


def is_log_zero(log_mass: Array) -> Array:
    return log_mass < LOG_ZERO / 2


def compute_cdf(z: Array) -> Array:
    return erfc(-z / math.sqrt(2)) / 2


def compute_log_pdf(z: Array) -> Array:
    return -z * z / 2 - _LOG_SQRT_2PI


def _get_tail_start(z: Array) -> float:
    """The argument below which the asymptotic series replaces `erfc`, before that underflows."""
    return -35.0 if z.dtype == jnp.float64 else -10.0


def _sum_tail_series(z: Array) -> Array:
    """|z| Φ(z) / φ(z) for z below the start of the tail."""
    t = (1 / z) ** 2
    return 1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t * (1 - 9 * t))))


@jax.custom_jvp
def _compute_log_cdf(z: Array) -> Array:
    start = _get_tail_start(z)
    tail = jnp.minimum(z, start)
    smaller = compute_cdf(-jnp.abs(jnp.maximum(z, start)))
    central = jnp.where(z > 0, jnp.log1p(-smaller), jnp.log(smaller))
    return jnp.where(z < start, compute_log_pdf(tail) + jnp.log(_sum_tail_series(tail) / -tail), central)


def _compute_hazard(z: Array, log_cdf: Array) -> Array:
    """φ(z) / Φ(z), given log Φ(z)."""
    is_tail = z < _get_tail_start(z)
    tail = jnp.where(is_tail, z, _get_tail_start(z))
    central = jnp.exp(jnp.where(is_tail, 0, compute_log_pdf(z) - log_cdf))
    return jnp.where(is_tail, -tail / _sum_tail_series(tail), central)


@_compute_log_cdf.defjvp
def _differentiate_log_cdf(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    with standard_promotion():
        log_cdf = _compute_log_cdf(*primals)
        return log_cdf, _compute_hazard(primals[0], log_cdf) * tangents[0]


@jax.custom_jvp
def _invert_log_cdf(log_cdf: Array) -> Array:
    threshold = -(_get_tail_start(log_cdf) ** 2) / 2
    square = -2 * (jnp.minimum(log_cdf, threshold) + _LOG_SQRT_2PI)
    tail = jnp.sqrt(square - jnp.log(square))
    for _ in range(3 if log_cdf.dtype == jnp.float64 else 1):  # each iteration divides the error by z²
        tail = jnp.sqrt(square + 2 * jnp.log(_sum_tail_series(tail) / tail))
    central = ndtri(jnp.minimum(jnp.exp(jnp.maximum(log_cdf, threshold)), 1 - jnp.finfo(log_cdf.dtype).eps))
    return jnp.where(log_cdf < threshold, -tail, central)


@_invert_log_cdf.defjvp
def _differentiate_inverse(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    with standard_promotion():
        z = _invert_log_cdf(*primals)
        return z, tangents[0] / _compute_hazard(z, primals[0])


def _reflect_interval(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """The interval, reflected about 0 where its midpoint is positive, and the mask of those elements."""
    lower, upper = (jnp.clip(bound, -_MAX_ARGUMENT, _MAX_ARGUMENT) for bound in (lower, upper))
    is_reflected = lower + upper > 0
    return jnp.where(is_reflected, -upper, lower), jnp.where(is_reflected, -lower, upper), is_reflected


def _is_narrow(lower: Array, upper: Array) -> Array:
    """Whether the midpoint expansion is more accurate than a difference of distribution functions."""
    return (upper - lower) * (1 - lower) < 3 * float(jnp.finfo(upper.dtype).eps) ** 0.2


def _evaluate_reflected(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """The log mass of a reflected interval, log Φ(upper), and Φ(lower) / Φ(upper)."""
    is_empty, is_narrow = upper <= lower, _is_narrow(lower, upper)
    log_upper = _compute_log_cdf(upper)
    compute_log_ratio = _compute_log_cdf(lower) - log_upper
    # Concavity bounds the ratio, where rounding of two large logarithms would make it 1.
    is_unresolved = compute_log_ratio >= 0
    compute_log_ratio = jnp.where(is_unresolved, -jnp.abs((upper - lower) * upper), compute_log_ratio)
    safe_log_ratio = jnp.where(is_narrow, -1, compute_log_ratio)
    is_small = safe_log_ratio < -1
    log_fraction = jnp.where(
        is_small, jnp.log1p(-jnp.exp(jnp.where(is_small, safe_log_ratio, -1))), jnp.log(-jnp.expm1(safe_log_ratio))
    )
    width = jnp.where(is_narrow & ~is_empty, upper - lower, 1)
    midpoint = jnp.where(is_narrow, (lower + upper) / 2, 0)
    narrow = jnp.log(width) + compute_log_pdf(midpoint) + width**2 * (midpoint**2 - 1) / 24
    log_mass = jnp.where(is_empty, LOG_ZERO, jnp.where(is_narrow, narrow, log_upper + log_fraction))
    return log_mass, log_upper, jnp.exp(compute_log_ratio)


@jax.jit
def compute_log_mass(lower: Array, upper: Array) -> Array:
    """log P(lower < z < upper), and `LOG_ZERO` for an empty interval."""
    return _evaluate_reflected(*_reflect_interval(lower, upper)[:2])[0]


@jax.jit
def compute_quantile(lower: Array, upper: Array, level: Array) -> tuple[Array, Array]:
    """The quantile at `level` of the distribution truncated to the interval, and the interval's log mass."""
    lower, upper, is_reflected = _reflect_interval(lower, upper)
    log_mass, log_upper, ratio = _evaluate_reflected(lower, upper)
    level = jnp.where(is_reflected, 1 - level, level)
    z = _invert_log_cdf(log_upper + jnp.log(level + (1 - level) * ratio))
    return jnp.where(is_reflected, -z, z), log_mass


@jax.jit
def compute_moments(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """The mean of the truncated distribution, and approximations of its variance and of log mass + mean² / 2.

    The last is the entropy up to a term between 0 and 1/2 and a constant.
    """
    lower, upper, is_reflected = _reflect_interval(lower, upper)
    log_mass, log_upper, ratio = _evaluate_reflected(lower, upper)
    is_narrow, width = _is_narrow(lower, upper), jnp.maximum(upper - lower, 0)
    upper_density = _compute_hazard(upper, log_upper) / jnp.maximum(1 - ratio, jnp.finfo(ratio.dtype).eps)
    lower_density = upper_density * jnp.exp(width * (lower + upper) / 2)
    mean = jnp.where(is_narrow, (lower + upper) / 2, jnp.clip(lower_density - upper_density, lower, upper))
    variance = 1 + (lower - mean) * lower_density - (upper - mean) * upper_density
    asymptote = width**2 / (12 + (width * jnp.minimum(upper, 0)) ** 2 + 6 * width**2)
    variance = jnp.where((upper < -6) | (width < 0.3), asymptote, variance)
    # In the far tail the two terms cancel, and the distribution is a truncated exponential one.
    rate = jnp.maximum(-upper, 1)
    decay = jnp.clip(rate * width, 1e-6, 40)
    exponential = jnp.log(-jnp.expm1(-decay) / rate) + 1 - decay / jnp.expm1(decay) - _LOG_SQRT_2PI
    entropy = jnp.where(upper < -30, exponential, log_mass + mean**2 / 2)
    return jnp.where(is_reflected, -mean, mean), jnp.clip(variance, 0, 1), entropy
