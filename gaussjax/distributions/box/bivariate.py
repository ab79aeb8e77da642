"""The log probability of a rectangle, by Gauss-Legendre quadrature of a log-concave integrand."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax import linalg
from gaussjax.core.shapes import Matrix, Scalar, Vector
from gaussjax.distributions.box import interval

_NODE_COUNT = 12  # in each panel
_PANEL_COUNT = 4  # on each side of the mode
_RADIUS = 8.5  # about the mode; the integrand decays at least as fast as a standard normal density


def _compute_angle(root: Matrix) -> tuple[Scalar, Scalar]:
    """The correlation ρ of two unit rows, and sqrt(1 − ρ²) without cancellation."""
    first, second = root[..., 0, :], root[..., 1, :]
    correlation = jnp.sum(first * second, -1)
    stddev = linalg.norm(second - correlation[..., None] * first)
    is_singular = stddev <= interval.get_rank_tolerance(root)
    return jnp.where(is_singular, jnp.where(correlation < 0, -1, 1), correlation), jnp.where(is_singular, 0, stddev)


def _find_mode(correlation: Scalar, stddev: Scalar, lower: Vector, upper: Vector) -> tuple[Scalar, Scalar]:
    """The densest point of the rectangle, as its first coordinate and the standardized residual of its second."""
    first = jnp.clip(correlation * jnp.clip(0, lower[..., 1], upper[..., 1]), lower[..., 0], upper[..., 0])
    mean = correlation * first
    return first, (jnp.clip(mean, lower[..., 1], upper[..., 1]) - mean) * linalg.safe_reciprocal(stddev)


def compute_multipliers(root: Matrix, lower: Vector, upper: Vector) -> Vector:
    """The gradient of the negative log density at the densest point of the rectangle."""
    correlation, stddev = _compute_angle(root)
    first, residual = _find_mode(correlation, stddev, lower, upper)
    is_first_active = (first == lower[..., 0]) | (first == upper[..., 0])
    second = residual * linalg.safe_reciprocal(stddev)
    second = jnp.where(is_first_active, second, jnp.clip(0, lower[..., 1], upper[..., 1]))
    return jnp.stack([jnp.where(is_first_active, first - correlation * second, 0), second], -1)


def integrate_log_density(root: Matrix, lower: Vector, upper: Vector) -> Scalar:
    """log P(lower < R z < upper) for two unit rows.

    With x₂ = ρ x₁ + s w, one of x₁ and w is integrated in closed form and the other, t, by quadrature. t is w if
    |ρ| > s, so the inner bounds have a slope of at most 1 in t, even for s = 0.
    """
    correlation, stddev = _compute_angle(root)
    first, residual = _find_mode(correlation, stddev, lower, upper)
    is_negative, correlation = correlation < 0, jnp.abs(correlation)
    lower1, upper1 = lower[..., 0], upper[..., 0]
    lower2 = jnp.where(is_negative, -upper[..., 1], lower[..., 1])
    upper2 = jnp.where(is_negative, -lower[..., 1], upper[..., 1])

    is_strong, scale = correlation > stddev, jnp.maximum(correlation, stddev)
    slope = jnp.minimum(correlation, stddev) / scale
    mode = jnp.where(is_strong, jnp.where(is_negative, -residual, residual), first)

    def solve_for_residual(x1: Scalar, x2: Scalar) -> Scalar:
        return (x2 - correlation * x1) * linalg.safe_reciprocal(stddev)

    start = jnp.where(is_strong, jnp.where(stddev == 0, -_RADIUS, solve_for_residual(upper1, lower2)), lower1)
    stop = jnp.where(is_strong, jnp.where(stddev == 0, _RADIUS, solve_for_residual(lower1, upper2)), upper1)
    kinks = jnp.stack([solve_for_residual(lower1, lower2), solve_for_residual(upper1, upper2)], -1)

    # Panel widths grow geometrically from the shortest decay length, which the distance of the mode determines.
    distance = 1 + jnp.abs(first) + jnp.abs(residual)
    shortest = jnp.maximum(2 / distance, 16 * jnp.finfo(root.dtype).eps * distance)[..., None]
    exponents = np.linspace(0, 1, _PANEL_COUNT, dtype=root.dtype)
    radii = shortest * jnp.maximum(_RADIUS / shortest, 4) ** exponents
    edges = jnp.concatenate([-radii, 0 * shortest, radii, kinks - mode[..., None]], -1)
    edges = jnp.clip(edges, -radii[..., -1:], radii[..., -1:])
    edges = jnp.sort(jnp.clip(edges, (start - mode)[..., None], (stop - mode)[..., None]), -1)

    nodes, weights = (a.astype(root.dtype) for a in np.polynomial.legendre.leggauss(_NODE_COUNT))
    half_widths = jnp.diff(edges)[..., None] / 2

    def expand(value: Scalar) -> Array:
        return value[..., None, None]

    t = expand(mode) + (edges[..., :-1, None] + half_widths * (1 + nodes))
    inner_lower = jnp.maximum(
        expand(lower2 / scale) - expand(slope) * t, expand(jnp.where(is_strong, lower1, -jnp.inf))
    )
    inner_upper = jnp.minimum(expand(upper2 / scale) - expand(slope) * t, expand(jnp.where(is_strong, upper1, jnp.inf)))
    terms = interval.compute_log_pdf(t) + interval.compute_log_mass(inner_lower, inner_upper)
    terms = jnp.where(half_widths > 0, terms, interval.LOG_ZERO)
    return jax.nn.logsumexp(terms + jnp.log(linalg.replace_zeros(half_widths) * weights), (-2, -1))
