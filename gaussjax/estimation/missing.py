"""The maximum-likelihood Gaussian for data with missing values."""

import functools
import warnings

import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax import linalg
from gaussjax.core.annotations import IncompleteRowsLike, MaskLike, ScalarLike, WeightsLike
from gaussjax.core.checks import is_traced
from gaussjax.core.operation import operation
from gaussjax.core.shapes import Scalar, check_dense_size
from gaussjax.covariance import Dense, Diagonal, to_dense
from gaussjax.distributions import Gaussian
from gaussjax.estimation.dataset import Dataset, check_enough_rows
from gaussjax.estimation.em import Estimate, run_em
from gaussjax.estimation.expectation import run_gaussian_e_step, shift_mean
from gaussjax.estimation.implicit import solve_em_implicitly
from gaussjax.estimation.loop import ConvergenceWarning, Fit, Stopping, iterative


def fit_missing(
    x: IncompleteRowsLike,
    mask: MaskLike | None = None,
    *,
    weights: WeightsLike | None = None,
    max_steps: int = 2000,
    tol: float | None = None,
    progress: bool = False,
) -> Fit:
    """The most likely `Dense` Gaussian when values are missing at random, by accelerated EM.

    No direction's variance goes below 1e-6 of the columns' (1e-12 in float64). An eager call warns if two
    columns are never observed together, since the data then say nothing of how they are related.

    Args:
        x: Rows `(..., n, d)`.
        mask: True where a value was observed. With no mask, NaN is missing.
        weights: `(..., n)`, how many times each row counts.
        max_steps: The most passes over the data.
        tol: The distance to the optimum to stop at, in standard deviations: 1e-4 in float32, 1e-7 in
            float64. With 0, every step runs.
        progress: Show a progress bar.

    Returns:
        A `Fit` of a `Dense` Gaussian, differentiable in `x` and `weights`.

    Raises:
        ValueError: If a column is constant or never observed, or there are no more rows than columns.

    Examples:
        >>> print(f"{gj.fit_missing([[1.0], [np.nan], [3.0]]).model.mean[0]:.2f}")
        2.00
    """
    fit = _fit_missing(x, mask, weights, max_steps, tol, progress)
    pairs = None if is_traced(fit) else np.argwhere(_find_unobserved_pairs(x, mask, weights))
    if pairs is not None and pairs.size:
        i, j = pairs[0][-2:]
        message = f"Columns {i} and {j} are never observed together, so the data do not determine their covariance."
        warnings.warn(message, ConvergenceWarning, 2)
    return fit


@operation
def _find_unobserved_pairs(x: IncompleteRowsLike, mask: MaskLike | None, weights: WeightsLike | None) -> Array:
    observed = jnp.broadcast_arrays(~jnp.isnan(x) if mask is None else mask, x)[0].astype(x.dtype)
    return linalg.gram((observed if weights is None else observed * (weights > 0)[..., None]).mT) == 0


@iterative
def _fit_missing(
    x: IncompleteRowsLike,
    mask: MaskLike | None,
    weights: WeightsLike | None,
    max_steps: int,
    tol: ScalarLike | None,
    progress: bool,
) -> Fit:
    batch = Dataset.from_rows(x, ~jnp.isnan(x) if mask is None else mask, weights, Dense, "x")
    check_enough_rows(x)
    check_dense_size(x.shape[-1])
    stopping = Stopping.from_options(max_steps, tol, progress, x.dtype)

    def fit_one(data: Dataset) -> Fit:
        def run(data: Dataset) -> Fit:
            start = Gaussian.from_leaves(jnp.zeros_like(data.center), to_dense(Diagonal.from_scatter(data.variances)))
            return run_em(functools.partial(_run_em_step, data=data), start, stopping)

        fit = solve_em_implicitly(run, _run_em_step, data, stopping)
        return fit.finalize(shift_mean(fit.model, data.center), data.is_valid)

    return batch.fit_each(fit_one)


def _run_em_step(model: Gaussian, data: Dataset) -> tuple[Scalar, Estimate]:
    floor = data.variances * (1e-6 if model.dtype == jnp.float32 else 1e-12)
    expected = run_gaussian_e_step(model, data)
    cov, at_floor = Dense.from_floored_scatter(expected.scatters, floor)
    return expected.log_likelihood, Estimate(Gaussian.from_leaves(expected.means, cov), at_floor)
