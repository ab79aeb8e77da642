"""Box probabilities: standardization, the choice of method by dimension, and the derivative rule."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.custom_rules import call_with_rule
from gaussjax.core.modes import standard_promotion
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.shapes import Mask, Matrix, Scalar, Vector
from gaussjax.distributions.box import bivariate, integration, interval
from gaussjax.distributions.box.interval import INFINITE_BOUND, LOG_ZERO
from gaussjax.distributions.box.ordering import order_box
from gaussjax.distributions.box.tilting import solve_tilt

_DEFAULT_LOG_POINTS = 2**13
_MAX_SINGULAR_POINTS = 2**19
_MAX_CONDITIONAL_POINTS = 2**12  # for each bound, in a derivative
_MAX_LOG_ROUNDING = 1e-3  # nats; above it, a difference of log probabilities does not give a derivative to 1%


def default_num_points(dim: int) -> int:
    """The default of `box_probability`. One and two dimensions use no points."""
    return 2 ** {2: 9, 3: 12, 4: 13, 5: 14, 6: 15, 7: 15, 8: 16, 9: 16}.get(dim, 17 if dim <= 14 else 18)


def box_probability(root: Matrix, lower: Vector | None, upper: Vector, num_points: int | None = None) -> Scalar:
    """P(lower < R z ≤ upper) for z ~ N(0, I). `lower` is None when it is all −inf.

    With `num_points=None`, an almost singular correlation uses up to 8 times `default_num_points`.
    """
    return _evaluate_box(root, lower, upper, num_points, False)


def log_box_probability(root: Matrix, lower: Vector | None, upper: Vector, num_points: int | None = None) -> Scalar:
    """The logarithm of `box_probability`, accurate in the tails. An empty box gives −inf, with a zero gradient."""
    return _evaluate_box(root, lower, upper, num_points, True)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _evaluate_box(root: Matrix, lower: Vector | None, upper: Vector, num_points: int | None, is_log: bool) -> Scalar:
    with standard_promotion():
        has_lower = lower is not None
        lower = jnp.full_like(upper, -jnp.inf) if lower is None else lower
        is_valid = ~jnp.any(jnp.isnan(lower) | jnp.isnan(upper) | ~jnp.all(jnp.isfinite(root), -1), -1)
        *box, is_empty = _standardize_box(root, lower, upper)
        value = _integrate_box(num_points, has_lower, is_log, *box)
        if is_log:
            return set_nan_unless(is_valid, jnp.where(is_empty | interval.is_log_zero(value), -jnp.inf, value))
        return set_nan_unless(is_valid, jnp.where(is_empty, 0, value))


def _standardize_box(root: Matrix, lower: Vector, upper: Vector) -> tuple[Array, ...]:
    """Unit rows and finite bounds with one batch shape and dtype, and the mask of boxes with an empty interval.

    A constant row or an empty interval becomes an unbounded row.
    """
    dtype = jnp.result_type(root, lower, upper)
    root = root.astype(dtype) if root.shape[-1] else jnp.zeros((*root.shape[:-1], 1), dtype)
    stddev = linalg.norm(root)

    def standardize_bound(bound: Vector) -> Vector:
        is_extreme = jnp.abs(bound) >= INFINITE_BOUND * stddev
        z = jnp.where(is_extreme, 0, bound) / jnp.where(is_extreme, 1, stddev)
        infinite = jnp.asarray(INFINITE_BOUND, dtype)
        return jnp.where(is_extreme, jnp.where(bound < 0, -infinite, infinite), z)

    lower, upper = jnp.broadcast_arrays(standardize_bound(lower), standardize_bound(upper))
    is_empty: Mask = upper <= lower
    is_constant = (stddev == 0)[..., None]
    root = jnp.where(is_constant, root.shape[-1] ** -0.5, root / jnp.where(is_constant, 1, stddev[..., None]))
    root = jnp.broadcast_to(root, upper.shape + root.shape[-1:])
    lower, upper = jnp.where(is_empty, -INFINITE_BOUND, lower), jnp.where(is_empty, INFINITE_BOUND, upper)
    return *varying.match_axes(root, lower, upper), jnp.any(is_empty, -1)


def _estimate_log_probability(root: Matrix, lower: Vector, upper: Vector, num_points: int) -> Scalar:
    if upper.shape[-1] == 1:
        return interval.compute_log_mass(lower[..., 0], upper[..., 0])
    if upper.shape[-1] == 2:
        return bivariate.integrate_log_density(root, lower, upper)
    box = order_box(root, lower, upper, is_tilted=True)
    return integration.integrate_log_density(box, solve_tilt(box)[0], num_points)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _integrate_box(
    num_points: int | None, has_lower: bool, is_log: bool, root: Matrix, lower: Vector, upper: Vector
) -> Scalar:
    """The probability or log probability of a standardized box."""
    with standard_promotion():
        if is_log or upper.shape[-1] <= 2:
            log_probability = _estimate_log_probability(root, lower, upper, num_points or _DEFAULT_LOG_POINTS)
            log_probability = jnp.minimum(log_probability, 0)
            return log_probability if is_log else jnp.exp(log_probability)
        box = order_box(root, lower, upper, is_tilted=False)
        point_count = num_points or default_num_points(upper.shape[-1])
        singular_point_count = num_points or min(8 * point_count, _MAX_SINGULAR_POINTS)
        return integration.integrate_density(box, point_count, singular_point_count, has_lower=has_lower)


@_integrate_box.defjvp
def _differentiate_box(
    num_points: int | None, has_lower: bool, is_log: bool, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Scalar, Scalar]:
    """The derivative in a bound is the marginal density there times the conditional probability of the other rows.

    By Plackett's identity the derivative in a correlation is the mixed derivative in the two bounds.
    """
    with standard_promotion():
        (root, lower, upper), (d_root, d_lower, d_upper) = primals, tangents
        value = call_with_rule(functools.partial(_integrate_box, num_points, has_lower, is_log), *primals)
        faces = jnp.stack([upper, lower] if has_lower else [upper])
        is_face = jnp.abs(faces) < INFINITE_BOUND
        faces = jnp.where(is_face, faces, 0)
        log_densities, directions = interval.compute_log_pdf(faces), None
        if upper.shape[-1] > 1:
            point_count = min(num_points or _MAX_CONDITIONAL_POINTS, _MAX_CONDITIONAL_POINTS)
            log_conditionals, directions = _condition_on_faces(root, lower, upper, faces, point_count, has_lower)
            log_densities += log_conditionals
        is_face &= ~interval.is_log_zero(log_densities)
        if is_log:
            is_face &= ~interval.is_log_zero(value)[..., None]
            is_rounded = (-value * jnp.finfo(value.dtype).eps > _MAX_LOG_ROUNDING)[..., None]
            densities = jnp.exp(jnp.where(is_face & ~is_rounded, log_densities - value[..., None], LOG_ZERO))
            asymptotes = _approximate_face_densities(root, lower, upper)[: len(faces)]
            densities = jnp.where(is_face & is_rounded, asymptotes, densities)
        else:
            densities = jnp.where(is_face, jnp.exp(log_densities), 0)

        tangent = densities[0] * d_upper - densities[1] * d_lower if has_lower else densities[0] * d_upper
        if directions is not None:
            terms = jnp.where(is_face[..., None], densities[..., None] * directions, 0)
            tangent += jnp.sum((terms[0] - terms[1] if has_lower else terms[0]) * d_root, -1)
        return value, jnp.sum(tangent, -1)


def _condition_on_faces(
    root: Matrix, lower: Vector, upper: Vector, faces: Array, num_points: int, has_lower: bool
) -> tuple[Array, Array]:
    """The log probability of the other rows given row i at `faces[..., i]`, and its gradient in a shift of z."""
    dim, tolerance = upper.shape[-1], interval.get_rank_tolerance(root)

    def condition_on_row(_: None, index: Array) -> tuple[None, tuple[Array, Array]]:
        others = jnp.arange(dim - 1, dtype=jnp.int32)
        is_later = others >= index
        others += is_later
        row, rest = root[..., index, None, :], root[..., others, :]
        correlation = jnp.sum(rest * row, -1)
        residual = rest - correlation[..., None] * row
        is_parallel = linalg.norm(residual) <= tolerance
        residual = jnp.where(is_parallel[..., None], 0, residual)
        mean = jnp.where(is_parallel, jnp.sign(correlation), correlation) * faces[..., index, None]

        def center_bound(bound: Vector, sign: int) -> Vector:
            bound = bound[..., others]
            centered = jnp.where(jnp.abs(bound) < INFINITE_BOUND, bound - mean, sign * jnp.inf)
            # Of several coincident faces, only the one with the lowest index has a derivative.
            return jnp.where(is_parallel & (centered == 0), jnp.where(is_later, sign, -sign), centered)

        def evaluate_shifted(shift: Vector) -> Scalar:
            *box, is_empty = _standardize_box(residual, center_bound(lower, -1) + shift, center_bound(upper, 1) + shift)
            if dim == 3:  # the rule in two dimensions is in closed form
                value = _integrate_box(num_points, has_lower, True, *box)
            else:
                value = _estimate_log_probability(box[0], box[1], box[2], num_points)
            return jnp.where(is_empty, LOG_ZERO, value)

        value, pullback = jax.vjp(evaluate_shifted, jnp.zeros_like(mean))
        return None, (value, jnp.sum(pullback(jnp.ones_like(value))[0][..., None] * residual, -2))

    values, directions = varying.scan(condition_on_row, None, jnp.arange(dim, dtype=jnp.int32))[1]
    return jnp.moveaxis(values, 0, -1), jnp.moveaxis(directions, 0, -2)


def _approximate_face_densities(root: Matrix, lower: Vector, upper: Vector) -> Array:
    """The truncated density of each row at its upper and lower bound, in the far tail, where it is exponential."""
    if upper.shape[-1] == 1:
        multipliers = jnp.clip(0, lower, upper)
    elif upper.shape[-1] == 2:
        multipliers = bivariate.compute_multipliers(root, lower, upper)
    else:
        box = order_box(*lax.stop_gradient((root, lower, upper)), is_tilted=True)
        multipliers = jnp.take_along_axis(solve_tilt(box)[1], jnp.argsort(box.rows, -1), -1)
    rates, width = jnp.stack([multipliers, -multipliers]), upper - lower
    exponents = jnp.clip(jnp.abs(rates) * width, 1e-6, 40)
    return jnp.maximum(-rates, 0) + exponents * jnp.exp(-exponents) / -jnp.expm1(-exponents) / width
