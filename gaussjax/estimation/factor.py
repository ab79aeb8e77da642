"""Factor analysis."""

import functools
from typing import Annotated, Any

import jax.numpy as jnp

from gaussjax import linalg
from gaussjax.core.annotations import MaskLike, PointLike, ResultAxes, RowsLike, ScalarLike, WeightsLike
from gaussjax.core.operation import operation
from gaussjax.core.shapes import Matrix, Scalar, check_dense_size
from gaussjax.covariance import Dense, Diagonal, LowRank, Semidefinite, factor_scatter
from gaussjax.covariance.loadings import compute_noise_floor, initialize_loadings, rotate_to_canonical, update_loadings
from gaussjax.distributions import Gaussian
from gaussjax.distributions.base import check_type
from gaussjax.distributions.gaussian import compute_expected_log_prob, marginalize_masked
from gaussjax.estimation.dataset import (
    Dataset,
    check_rank,
    compute_centered_root,
    require_rows,
    require_varying_columns,
)
from gaussjax.estimation.em import Estimate, run_em
from gaussjax.estimation.expectation import run_gaussian_e_step
from gaussjax.estimation.implicit import solve_em_implicitly
from gaussjax.estimation.loop import Fit, Stopping, iterative, map_over_batch
from gaussjax.moments import Moments


@iterative
def fit_factor_analysis(
    data: RowsLike | Moments,
    rank: int,
    *,
    mask: MaskLike | None = None,
    weights: WeightsLike | None = None,
    max_steps: int = 5000,
    tol: ScalarLike | None = None,
    progress: bool = False,
) -> Fit:
    """The most likely `LowRank` Gaussian with a noise variance for each column.

    The noise stays above 1e-4 of its column's variance (1e-6 in float64); ending there, a Heywood case,
    sets `at_floor`. WᵀΨ⁻¹W comes out diagonal and descending, with the largest entry of each column of
    Ψ^(−1/2) W positive.

    Args:
        data: Rows `(..., n, d)`, or `Moments`. For a correlation matrix, give `Moments(n, zeros, matrix)`.
        rank: The number of factors, below d.
        mask: True where a value was observed.
        weights: `(..., n)`, how many times each row counts.
        max_steps: The most steps to take.
        tol: As in `fit_missing`.
        progress: Show a progress bar.

    Returns:
        A `Fit` of a `LowRank` Gaussian, differentiable in `data` and `weights`.

    Raises:
        ValueError: If `rank` is not below d, or a column is constant.

    Examples:
        >>> moments = gj.Moments(100, np.zeros(3), 0.64 + 0.36 * np.eye(3))
        >>> print(f"{gj.fit_factor_analysis(moments, rank=1).model.cov.factor[0, 0]:.2f}")
        0.80
    """
    stopping = Stopping.from_options(max_steps, tol, progress, data.dtype)
    if mask is not None:
        if isinstance(data, Moments):
            raise ValueError("mask applies to rows, not to Moments.")
        batch = Dataset.from_rows(data, mask, weights, LowRank, "data")
        check_rank(rank, data.shape[-1])
        check_dense_size(data.shape[-1])
        return batch.fit_each(lambda dataset: _fit_masked(dataset, rank, stopping))

    count, mean, root = compute_centered_root(data, weights)
    check_rank(rank, mean.shape[-1])
    is_valid = require_rows(count) & require_varying_columns(linalg.squared_norm(root), LowRank)

    def run(sample: tuple[Scalar, Matrix]) -> Fit:
        start = initialize_loadings(sample[1], rank, compute_noise_floor(linalg.squared_norm(sample[1])))
        return run_em(functools.partial(_run_em_step, sample=sample), start, stopping)

    def fit_one(count: Scalar, root: Matrix) -> Fit:
        return solve_em_implicitly(run, _run_em_step, (count, root), stopping)

    fit = map_over_batch(fit_one, count=(count, 0), root=(root, 2))
    return fit.finalize(Gaussian.from_broadcast_leaves(mean, rotate_to_canonical(fit.model)), is_valid)


def _run_em_step(cov: LowRank, sample: tuple[Scalar, Matrix]) -> tuple[Scalar, Estimate]:
    count, root = sample
    origin, floor = jnp.zeros_like(root[:, 0]), compute_noise_floor(linalg.squared_norm(root))
    model, source = (Gaussian.from_leaves(origin, value) for value in (cov, Semidefinite.from_root(root)))
    return count * compute_expected_log_prob(model, source), Estimate(*update_loadings(cov, root, floor))


def _run_masked_em_step(model: Any, data: Dataset) -> tuple[Scalar, Estimate]:
    expected = run_gaussian_e_step(model, data)
    cov, at_floor = update_loadings(model.cov, factor_scatter(expected.scatters), compute_noise_floor(data.variances))
    return expected.log_likelihood, Estimate(Gaussian.from_leaves(expected.means, cov), at_floor)


def _fit_masked(data: Dataset, rank: int, stopping: Stopping) -> Fit:
    def run(data: Dataset) -> Fit:
        origin = jnp.zeros_like(data.center)
        expected = run_gaussian_e_step(Gaussian.from_leaves(origin, Diagonal.from_scatter(data.variances)), data)
        cov = initialize_loadings(factor_scatter(expected.scatters), rank, compute_noise_floor(data.variances))
        return run_em(functools.partial(_run_masked_em_step, data=data), Gaussian.from_leaves(origin, cov), stopping)

    fit = solve_em_implicitly(run, _run_masked_em_step, data, stopping)
    model = Gaussian.from_leaves(fit.model.mean + data.center, rotate_to_canonical(fit.model.cov))
    return fit.finalize(model, data.is_valid)


@operation
def factor_scores(g: Gaussian, x: PointLike, mask: MaskLike | None = None) -> Annotated[Gaussian, ResultAxes("_")]:
    """Infer the factors f of a `LowRank` Gaussian, where x = mean + factor f + noise and f ~ N(0, I).

    Args:
        g: A `Gaussian` with a `LowRank` covariance of rank r.
        x: `(..., d)`.
        mask: `(..., d)`, True where a value was observed.

    Returns:
        p(f | x), a `Dense` Gaussian of dimension r.

    Raises:
        ValueError: If the covariance of `g` is not `LowRank`.

    Examples:
        >>> g = gj.Gaussian([0.0, 0.0], gj.LowRank([[1.0], [1.0]], 2.0))
        >>> print(f"{gj.factor_scores(g, [1.0, 3.0]).mean[0]:.2f}")
        1.00
    """
    check_type(g, Gaussian, "g")
    check_type(g.cov, LowRank, "g.cov")
    marginal, x = marginalize_masked(g, x, mask)
    mean, root = marginal.cov.infer_factors(linalg.compute_residual(x, marginal.mean))  # type: ignore[attr-defined]
    return Gaussian.from_broadcast_leaves(mean, Dense.from_wide_root(root, False))
