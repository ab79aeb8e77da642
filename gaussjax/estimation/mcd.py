"""The minimum covariance determinant, by the concentration steps of Rousseeuw and Van Driessen (1999)."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from scipy.special import chdtr, chdtri

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.annotations import Key, RowsLike
from gaussjax.core.checks import require, validate_rows
from gaussjax.core.nan import propagate_nan, set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import append_batch_axis
from gaussjax.core.shapes import Matrix, Rows, Vector, Weights, check_dense_size
from gaussjax.covariance import Dense
from gaussjax.distributions import Gaussian
from gaussjax.estimation.robust_moments import compute_robust_moments

_START_COUNT = 32  # of each kind
_FINALIST_COUNT = 4
_SCREENING_STEPS = 4
_MAX_STEPS = 50
_MIN_SCREENING_ROWS = 1000
_INLIER_MASS = 0.975
_SINGULAR_ROUNDINGS = 16  # of each variance; a subset that keeps less in some direction lies on a hyperplane


def mcd(key: Key, x: RowsLike, support_fraction: float | None = None) -> Gaussian:
    """Estimate a Gaussian that outliers do not affect: the reweighted minimum covariance determinant.

    It searches for the h rows whose covariance has the least determinant, and then refits on all rows within that
    estimate's 97.5% ellipsoid. Both covariances are scaled to be consistent for Gaussian data.

    Args:
        key: For the random starts.
        x: Rows `(..., n, d)`.
        support_fraction: h / n, a Python number from 0.5 to 1. By default h = ⌈(n + d + 1) / 2⌉.

    Returns:
        A `Dense` Gaussian. It is differentiable in `x` for a fixed set of inliers.

    Raises:
        ValueError: If h is not above d, or h rows lie on a hyperplane.

    Examples:
        >>> x = np.append(np.linspace(-1, 1, 20), 1000)[:, None]
        >>> print(abs(gj.mcd(jax.random.key(0), x).mean[0]) < 0.3)
        True
    """
    if support_fraction is not None and not 0.5 <= support_fraction <= 1:
        raise ValueError(f"support_fraction must be between 0.5 and 1, but is {support_fraction}.")
    return _fit_mcd(key, x, None if support_fraction is None else (float(support_fraction),))


@operation
def _fit_mcd(key: Key, x: RowsLike, support_fraction: tuple[float] | None) -> Gaussian:
    x, _ = validate_rows(x, None, None, "x")
    row_count, dim = x.shape[-2:]
    check_dense_size(dim)
    size = math.ceil((row_count + dim + 1) / 2) if support_fraction is None else int(support_fraction[0] * row_count)
    if not dim < size <= row_count:
        raise ValueError(
            f"x has too few rows, {row_count}, for {dim} columns: the support of {min(size, row_count)} rows must have "
            "more rows than columns. Use more rows, fewer columns or a larger support_fraction."
        )
    search = jnp.vectorize(lambda rows: _find_support(key, rows, size), signature="(n,d)->(n)")
    raw, is_valid = _fit_subset(lax.stop_gradient(x), search(lax.stop_gradient(x)), size / row_count)
    distances = append_batch_axis(raw).squared_mahalanobis(lax.stop_gradient(x))
    is_inlier = distances < float(chdtri(dim, 1 - _INLIER_MASS))
    model, is_regular = _fit_subset(x, is_inlier.astype(x.dtype), _INLIER_MASS)
    return set_nan_unless(is_valid & is_regular, model)


def _fit_subset(x: Rows, weights: Weights, mass: float) -> tuple[Gaussian, Array]:
    """The moments of the central `mass` of a Gaussian's rows, scaled to estimate the whole (Croux and Haesbroeck)."""
    dim = x.shape[-1]
    _, mean, scatter = linalg.compute_row_moments(x, weights, True)
    margin = _SINGULAR_ROUNDINGS * jnp.finfo(x.dtype).eps * linalg.diagonal_matrix(linalg.diagonal(scatter))
    is_valid = require(
        ~jnp.isnan(linalg.cholesky(lax.stop_gradient(scatter - margin))[..., 0, 0]),
        "x",
        "has over half of its rows on a hyperplane, so their covariance is singular",
        "Drop a column that is constant or collinear in most rows, or raise support_fraction.",
    )
    consistency = mass / float(chdtr(dim + 2, chdtri(dim, 1 - mass)))
    return Gaussian.from_broadcast_leaves(mean, Dense.from_scatter(consistency * scatter)), is_valid


def _find_support(key: Array, x: Rows, size: int) -> Weights:
    """Weights that select the best subset of `size` rows. Many starts run on a sample, and the best on all rows."""
    row_count, dim = x.shape
    ones = jnp.ones(row_count, x.dtype)
    center, variances = compute_robust_moments(x, None, ones, *linalg.compute_row_moments(x, None, False)[1:])
    x = (x - center) / jnp.sqrt(linalg.replace_zeros(variances))
    sample_key, start_key = jax.random.split(key)
    sample_count = min(row_count, max(_MIN_SCREENING_ROWS, 20 * dim))
    sample = x if sample_count == row_count else x[jax.random.randint(sample_key, (sample_count,), 0, row_count)]
    sample_size = -(-size * sample_count // row_count)

    def screen(_: Array, state: tuple[Matrix, Vector]) -> tuple[Matrix, Vector]:
        distances, log_dets = _measure_rows(sample, state[0], sample)
        return _select_smallest(distances, sample_size), log_dets

    starts = _make_starts(start_key, sample, sample_size)
    subsets, log_dets = varying.fori_loop(0, _SCREENING_STEPS, screen, (starts, jnp.zeros_like(starts[:, 0])))
    finalists = subsets[jnp.argsort(log_dets)[:_FINALIST_COUNT]]
    State = tuple[Array, Matrix, Vector, Array]

    def concentrate(state: State) -> State:
        distances, log_dets = _measure_rows(x, state[1], x)
        return state[0] + 1, _select_smallest(distances, size), log_dets, jnp.any(log_dets < state[2])

    subsets = _select_smallest(_measure_rows(sample, finalists, x)[0], size)
    init = jnp.int32(0), subsets, jnp.full_like(subsets[:, 0], jnp.inf), jnp.asarray(True)
    _, subsets, log_dets, _ = varying.while_loop(lambda state: (state[0] < _MAX_STEPS) & state[3], concentrate, init)
    return propagate_nan(subsets[jnp.argmin(log_dets)], x.sum(-1))


def _make_starts(key: Array, x: Rows, size: int) -> Matrix:
    """Random subsets of d + 1 rows, and the rows nearest to the median or to a random row, which serve a large d."""
    row_count, dim = x.shape
    scores = linalg.draw(jax.random.uniform, key, (_START_COUNT, row_count), x.dtype)
    centers = x[jnp.argmax(scores, -1)].at[0].set(0)
    distances = linalg.squared_norm(x - centers[:, None])
    counts = jnp.repeat(jnp.array([dim + 1, size], jnp.int32), _START_COUNT)
    return _select_smallest(jnp.concatenate([scores, distances]), counts)


def _measure_rows(x: Rows, subsets: Matrix, points: Rows) -> tuple[Matrix, Vector]:
    """For each subset of `x`: the squared distance of each of `points`, and the log-determinant."""
    counts, eps = subsets.sum(-1), jnp.finfo(x.dtype).eps
    means = linalg.matmul(subsets, x) / counts[:, None]
    rows = jnp.sqrt(subsets / counts[:, None])[..., None] * (x - means[:, None])
    scatters = linalg.gram(rows.mT)
    # The ridge only lets the search reach a singular subset, which is then reported.
    ridge = 4 * _SINGULAR_ROUNDINGS * eps * (linalg.diagonal(scatters) + eps)
    lower = linalg.cholesky(scatters + linalg.diagonal_matrix(ridge))
    distances = linalg.squared_mahalanobis(lower[:, None], points, means[:, None])
    return distances, jnp.nan_to_num(linalg.log_abs_det(lower), nan=jnp.inf)


def _select_smallest(values: Matrix, count: Array | int) -> Matrix:
    """Weight 1 for the `count` smallest non-negative values in each row, with ties sharing the last of it."""
    info, count = jnp.finfo(values.dtype), jnp.asarray(count, jnp.int32)[..., None]
    bits = lax.bitcast_convert_type(jnp.abs(values), jnp.dtype(f"int{info.bits}"))  # they sort as the floats do

    def bisect(index: Array, threshold: Array) -> Array:
        trial = threshold | jnp.ones_like(threshold) << (info.bits - 2 - index).astype(bits.dtype)
        return jnp.where(jnp.sum(bits < trial, -1, jnp.int32, keepdims=True) < count, trial, threshold)

    threshold = varying.fori_loop(0, info.bits - 1, bisect, jnp.zeros_like(bits[:, :1]))
    below, tied = (bits < threshold).astype(values.dtype), (bits == threshold).astype(values.dtype)
    return below + tied * (count - below.sum(-1, keepdims=True)) / tied.sum(-1, keepdims=True)
