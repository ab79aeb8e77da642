"""Operations on two Gaussians of any structures."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from gaussjax import covariance, linalg
from gaussjax.core.checks import require
from gaussjax.core.nan import fill_where, propagate_nan, set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.shapes import Scalar, broadcast_batch_shapes, check_dense_size
from gaussjax.covariance import Diagonal
from gaussjax.distributions.base import check_type
from gaussjax.distributions.gaussian import Gaussian
from gaussjax.distributions.linear_gaussian import LinearGaussian


@operation
def kl_divergence(p: Gaussian, q: Gaussian) -> Scalar:
    """Compute the Kullback-Leibler divergence KL(p ‖ q).

    KL = ½ (tr(Σ_q⁻¹ Σ_p) + (μ_p − μ_q)ᵀ Σ_q⁻¹ (μ_p − μ_q) − d + log det Σ_q − log det Σ_p).

    Args:
        p: A `Gaussian` of dimension d, which may be a batch.
        q: A `Gaussian` of dimension d and any structure, whose batch shape broadcasts against that of `p`.

    Returns:
        `(...)`, in nats. It is infinite unless `p` and `q` have the same support.

    Raises:
        ValueError: If `p` or `q` is not a `Gaussian` or has no density, or their shapes do not match.

    Examples:
        >>> p, q = gj.Gaussian([0.0], gj.Diagonal([1.0])), gj.Gaussian([1.0], gj.Diagonal([1.0]))
        >>> print(f"{gj.kl_divergence(p, q):.2f}")
        0.50
    """
    _check_pair(p, q)
    if not _are_diagonal(p, q):
        distance = q.cov.squared_mahalanobis(p.mean, q.mean)
        kl = 0.5 * (
            distance
            + (covariance.compute_trace_ratio(q.cov, p.cov) - p.cov.rank())
            + (q.cov.log_det() - p.cov.log_det())
        )
        kl += fill_where(p.cov.rank() != q.cov.rank(), jnp.inf, kl.dtype)
    else:
        kl = _sum_coordinates(_compute_scalar_kl, p, q)
    return kl - lax.stop_gradient(jnp.minimum(kl, 0))  # clip rounding error at 0, and keep the gradient


@operation
def wasserstein(p: Gaussian, q: Gaussian) -> Scalar:
    """Compute the 2-Wasserstein distance W.

    W² = |μ_p − μ_q|² + tr(Σ_p + Σ_q − 2 (Σ_p^½ Σ_q Σ_p^½)^½).

    Args:
        p: A `Gaussian` of dimension d, which may be a batch.
        q: A `Gaussian` of dimension d and any structure, whose batch shape broadcasts against that of `p`.

    Returns:
        W, not its square, `(...)`. Where it is 0, so is its gradient.

    Raises:
        ValueError: If `p` or `q` is not a `Gaussian`, or their shapes do not match.

    Examples:
        >>> p, q = gj.Gaussian([0.0], gj.Diagonal([1.0])), gj.Gaussian([3.0], gj.Diagonal([25.0]))
        >>> print(f"{gj.wasserstein(p, q):.2f}")
        5.00
    """
    _check_pair(p, q)
    if not _are_diagonal(p, q):
        a, b = covariance.compute_square_root(p.cov), covariance.compute_square_root(q.cov)
        dispersion = linalg.procrustes_distance(a, b)
        dispersion -= lax.stop_gradient(jnp.where(jnp.all(a == b, (-2, -1)), dispersion, 0))  # rounding error
        return linalg.safe_sqrt(linalg.squared_norm(p.mean - q.mean) + dispersion)
    return linalg.safe_sqrt(_sum_coordinates(_compute_scalar_wasserstein, p, q))


@operation
def add_independent(p: Gaussian, q: Gaussian) -> Gaussian:
    """Compute the distribution of x + y for independent x ~ p and y ~ q, which is N(μ_p + μ_q, Σ_p + Σ_q).

    Args:
        p: A `Gaussian` of dimension d, which may be a batch.
        q: A `Gaussian` of dimension d and any structure, whose batch shape broadcasts against that of `p`.

    Returns:
        A `Gaussian` of dimension d: `Diagonal` if each is `Diagonal` or `Isotropic`, `Semidefinite` if both are, and
        otherwise `Dense`.

    Raises:
        ValueError: If `p` or `q` is not a `Gaussian`, or their shapes do not match.

    Examples:
        >>> p, q = gj.Gaussian([1.0], gj.Diagonal([9.0])), gj.Gaussian([2.0], gj.Diagonal([16.0]))
        >>> total = gj.add_independent(p, q)
        >>> print(f"{total.mean[0]:.2f} {total.variance[0]:.2f}")
        3.00 25.00
    """
    _check_pair(p, q)
    return Gaussian.from_broadcast_leaves(p.mean + q.mean, covariance.add(p.cov, q.cov))


@operation
def product(p: Gaussian, q: Gaussian) -> tuple[Gaussian, Scalar]:
    """Compute the normalised product of two densities.

    p(x) q(x) = Z · N(x; μ, Σ), where Σ⁻¹ = Σ_p⁻¹ + Σ_q⁻¹, μ = Σ (Σ_p⁻¹ μ_p + Σ_q⁻¹ μ_q) and
    Z = N(μ_q; μ_p, Σ_p + Σ_q).

    Args:
        p: A `Gaussian` of dimension d, which may be a batch.
        q: A `Gaussian` of dimension d and any structure, whose batch shape broadcasts against that of `p`.

    Returns:
        N(μ, Σ), and log Z, `(...)`. Σ is `Diagonal` if each input is `Diagonal` or `Isotropic`, `Semidefinite` if
        either is, and otherwise `Dense`.

    Raises:
        ValueError: If `p` or `q` is not a `Gaussian`, their shapes do not match, or their supports are disjoint.

    Examples:
        >>> p, q = gj.Gaussian([0.0], gj.Diagonal([2.0])), gj.Gaussian([2.0], gj.Diagonal([2.0]))
        >>> g, log_normalizer = gj.product(p, q)
        >>> print(f"{g.mean[0]:.2f} {g.variance[0]:.2f} {log_normalizer:.2f}")  # log Z = -(1 + log 8π) / 2
        1.00 1.00 -2.11
    """
    _check_pair(p, q)
    if not _are_diagonal(p, q):
        check_dense_size(p.dim)
        likelihood = LinearGaussian.from_broadcast_leaves(
            jnp.eye(p.dim, dtype=p.dtype), jnp.zeros(p.dim, p.dtype), q.cov
        )
        return likelihood.posterior(p, q.mean), likelihood.log_evidence(p, q.mean)
    a, b = covariance.compute_stddev(p.cov), covariance.compute_stddev(q.cov)
    total = linalg.hypot(a, b)
    is_valid = require((total != 0) | (p.mean == q.mean), "p", "and q are both exact here, at different values")
    # Interpolate from the mean with the smaller variance, by its fraction of the total variance (at most ½).
    is_q_narrower, divisor = a > b, linalg.replace_zeros(total)
    narrow, wide = jnp.where(is_q_narrower, b, a), jnp.where(is_q_narrower, a, b)
    base, other = jnp.where(is_q_narrower, q.mean, p.mean), jnp.where(is_q_narrower, p.mean, q.mean)
    mean = set_nan_unless(is_valid, base + jnp.square(narrow / divisor) * (other - base))
    log_normalizer = covariance.compute_log_density(Diagonal.from_leaves(total), q.mean, p.mean)
    return Gaussian.from_broadcast_leaves(mean, Diagonal.from_leaves(narrow * (wide / divisor))), log_normalizer


def _are_diagonal(p: Gaussian, q: Gaussian) -> bool:
    return covariance.is_diagonal(p.cov) and covariance.is_diagonal(q.cov)


def _sum_coordinates(term: Callable[..., Array], p: Gaussian, q: Gaussian) -> Scalar:
    """Sum `term`, a function of two univariate Gaussians, over the coordinates of diagonal `p` and `q`."""
    scales = [g.cov.scales for g in (p, q) if covariance.is_diagonal(g.cov)]
    return linalg.sum_coordinate_terms(term, *scales, p.mean, q.mean)


def _compute_scalar_kl(p_scale: Array, q_scale: Array, p_mean: Array, q_mean: Array) -> Array:
    is_exact, difference = (p_scale == 0) | (q_scale == 0), p_mean - q_mean
    inverse = 1 / jnp.where(q_scale == 0, 1, q_scale)
    ratio = jnp.where(is_exact, 1, p_scale * inverse)
    has_other_support = is_exact & ((p_scale != q_scale) | (difference != 0))
    kl = 0.5 * (jnp.square(difference * inverse) + (ratio**2 - 1)) - jnp.log(jnp.abs(ratio))
    return jnp.where(
        is_exact, propagate_nan(fill_where(has_other_support, jnp.inf, kl.dtype), difference + p_scale + q_scale), kl
    )


def _compute_scalar_wasserstein(p_scale: Array, q_scale: Array, p_mean: Array, q_mean: Array) -> Array:
    return (p_mean - q_mean) ** 2 + (jnp.abs(p_scale) - jnp.abs(q_scale)) ** 2


def _check_pair(p: Gaussian, q: Gaussian) -> None:
    check_type(p, Gaussian, "p")
    check_type(q, Gaussian, "q")
    if p.dim != q.dim:
        raise ValueError(f"p has dimension {p.dim} but q has dimension {q.dim}; they must be equal.")
    broadcast_batch_shapes(p=p.batch_shape, q=q.batch_shape)
