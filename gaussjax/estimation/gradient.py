"""Maximum likelihood and MAP by gradient."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from gaussjax import linalg
from gaussjax.core.annotations import Function, Key, MaskLike, RowsLike, ScalarLike, WeightsLike
from gaussjax.core.checks import require, validate_rows
from gaussjax.core.shapes import Mask, Rows, Scalar, Vector, Weights, check_count
from gaussjax.covariance import (
    Covariance,
    Diagonal,
    Semidefinite,
    is_diagonal,
    is_semidefinite,
    make_sample_covariance,
    stores_root,
)
from gaussjax.covariance.gauge import fix_gauges
from gaussjax.covariance.loadings import densify_low_rank
from gaussjax.covariance.scatter import has_unique_optimum, needs_full_rank
from gaussjax.distributions import Distribution, Gaussian
from gaussjax.distributions.base import check_type
from gaussjax.distributions.gaussian import compute_expected_log_prob
from gaussjax.estimation.dataset import (
    check_enough_rows,
    compute_centered_root,
    compute_column_moments,
    require_rows,
    require_varying_columns,
)
from gaussjax.estimation.implicit import make_gradient_residual, solve_implicitly
from gaussjax.estimation.loop import Fit, Stopping, iterative, map_over_batch
from gaussjax.estimation.optimizer_loop import Problem, maximize
from gaussjax.estimation.parameterize import make_zero_tangent
from gaussjax.moments import Moments, summarize

Objective = Callable[[Any], Scalar]
LogPrior = Annotated[
    Objective, Function(lambda arguments: arguments["init"][(0,) * len(arguments["init"].batch_shape)])
]

_MAX_RESOLUTION = 0.05  # standard deviations


@iterative
def fit(
    init: Distribution,
    data: RowsLike | Moments,
    optimizer: optax.GradientTransformation | None = None,
    *,
    log_prior: LogPrior | None = None,
    mask: MaskLike | None = None,
    weights: WeightsLike | None = None,
    batch_size: int | None = None,
    key: Key | None = None,
    max_steps: int = 2000,
    tol: ScalarLike | None = None,
    progress: bool = False,
) -> Fit:
    """Maximise the likelihood, or the posterior, by gradient.

    The optimiser works on the mean log-likelihood per row, in steps measured in the current model's
    standard deviations, so the data's units do not matter. A Gaussian with no mask reads the rows once.
    At a saddle point or on a plateau, the fit moves to a better point and resumes.

    Args:
        init: Where to start: a `Gaussian`, `Mixture` or `StudentT`. The result has its structure.
        data: Rows `(..., n, d)`, or `Moments` for a Gaussian.
        optimizer: An optax optimiser that can update a flat vector. The default is L-BFGS, or Adam with a cosine
            decay on mini-batches.
        log_prior: A function of the model, added to the log-likelihood.
        mask: True where a value was observed.
        weights: `(..., n)`, how many times each row counts.
        batch_size: Rows drawn for each step, with `key`. All steps then run, and `history` is an estimate.
        key: For the mini-batches.
        max_steps: The most steps to take.
        tol: The gradient norm to stop at: 1e-4 in float32, 1e-7 in float64. With 0, every step runs.
        progress: Show a progress bar.

    Returns:
        A `Fit` whose model has the structure of `init`. It is differentiable in `data`, `weights` and whatever
        `log_prior` closes over.

    Raises:
        ValueError: If the objective at `init` is not finite, the data do not support a maximum, or `optimizer`
            cannot update a flat vector.

    Examples:
        >>> init = gj.Gaussian([0.0], gj.Diagonal([1.0]))
        >>> print(f"{gj.fit(init, [[1.0], [2.0], [6.0]]).model.mean[0]:.2f}")
        3.00
    """
    check_type(init, Distribution, "init")
    jax.eval_shape(lambda: init.log_likelihood(data, mask=mask, weights=weights))  # checks the shapes
    if batch_size is not None:
        check_count(batch_size, "batch_size")
        if key is None or isinstance(data, Moments):
            raise ValueError("batch_size needs rows, and a key to draw them with: pass key=jax.random.key(0).")
    if not isinstance(data, Moments):
        data, weights = validate_rows(data, mask, weights, "data")
    if optimizer is None:
        optimizer = optax.lbfgs() if batch_size is None else optax.adam(optax.cosine_decay_schedule(0.05, max_steps))

    def fit_one(init: Distribution, data: Rows | Moments, mask: Mask | None, weights: Weights | None) -> Fit:
        likelihood, resolution, is_valid = _make_likelihood(init, data, mask, weights, log_prior is None)
        initial_terms = likelihood(init), _evaluate_prior(log_prior, init)
        is_valid &= require(
            jnp.isfinite(sum(initial_terms)),
            "init",
            "has no finite log density",
            "Choose an init whose support contains data, and where log_prior is finite.",
            lambda _: "log_likelihood={:.6g}, log_prior={:.6g}".format(*initial_terms),
        )
        is_unimodal = isinstance(init, Gaussian) and has_unique_optimum(type(init.cov))
        is_unimodal &= mask is None and log_prior is None
        origin, unravel = ravel_pytree(make_zero_tangent(init))
        stochastic_tol = None if batch_size is None else 0.01 * math.sqrt(origin.size)
        stopping = Stopping.from_options(max_steps, tol, progress, init.dtype, stochastic_tol)

        def run(inputs: tuple[_Likelihood, Objective | None]) -> Fit:
            likelihood, log_prior = inputs
            rows, start, mean_resolution = lax.stop_gradient(((data, mask, weights), init, resolution))

            def objective(model: Any, step: Array | None = None) -> Scalar:
                if batch_size is None or key is None or step is None:
                    return _evaluate_posterior(model, inputs)
                estimate = _estimate_likelihood(model, *rows, batch_size, jax.random.fold_in(key, step))
                return estimate + _evaluate_prior(log_prior, model)

            problem = Problem(objective, likelihood.row_count, origin, unravel, mean_resolution, is_unimodal)
            model, *outcome = maximize(problem, start, optimizer, stopping, batch_size is not None)
            return Fit.from_leaves(model, likelihood(model), *outcome, jnp.asarray(False))

        residual = make_gradient_residual(_evaluate_posterior)
        fit = solve_implicitly(run, residual, lambda model, inputs: inputs[0](model), (likelihood, log_prior), stopping)
        return fit.finalize(fix_gauges(fit.model), is_valid)

    return map_over_batch(fit_one, init=(init, 0), data=(data, 2), mask=(mask, 2), weights=(weights, 1))


class _Likelihood(NamedTuple):
    """The log-likelihood as a function of the model. It holds the sample moments where they suffice, or the rows."""

    row_count: Scalar  # 1 for no rows
    sample: Gaussian | None
    rows: tuple[Rows, Mask | None, Weights | None] | None
    scale: Scalar  # of `sample`'s term

    def __call__(self, model: Any) -> Scalar:
        model = densify_low_rank(model)
        if self.rows is not None:
            return model.log_likelihood(self.rows[0], mask=self.rows[1], weights=self.rows[2])
        assert self.sample is not None
        return self.scale * compute_expected_log_prob(model, self.sample)


def _evaluate_prior(log_prior: Objective | None, model: Any) -> Scalar:
    return jnp.zeros((), model.dtype) if log_prior is None else log_prior(model)


def _evaluate_posterior(model: Any, inputs: tuple[_Likelihood, Objective | None]) -> Scalar:
    return inputs[0](model) + _evaluate_prior(inputs[1], model)


def _make_likelihood(
    init: Distribution, data: Any, mask: Mask | None, weights: Weights | None, has_no_prior: bool
) -> tuple[_Likelihood, Scalar, Array]:
    """The log-likelihood, the mean's resolution, and whether a maximum exists."""
    structure = type(init.cov) if isinstance(init, Gaussian) else Semidefinite
    if has_no_prior and needs_full_rank(structure):
        check_enough_rows(data)
    sample = None
    if isinstance(init, Gaussian) and mask is None and (stores_root(init.cov) or isinstance(data, Moments)):
        count, sample = _summarize_as_gaussian(data, weights, init.cov)
        mean, variances = sample.mean, sample.variance
    else:
        counts, mean, variances = compute_column_moments(data, mask, weights)
        count = counts.mean()
    is_valid = require_rows(count) & require_varying_columns(variances, structure) if has_no_prior else True
    rows = (data, mask, weights) if sample is None else None
    likelihood = _Likelihood(linalg.replace_zeros(count), sample, rows, count)
    return likelihood, _compute_resolution(mean, variances), jnp.asarray(is_valid)


def _summarize_as_gaussian(data: Any, weights: Weights | None, model: Covariance) -> tuple[Scalar, Gaussian]:
    """The row count and the sample moments, in the cheapest structure that gives the likelihood of `model`."""
    cov: Covariance
    if is_diagonal(model):
        count, mean, scatter = summarize(data, weights, correlated=False)
        cov = Diagonal.from_scatter(scatter)
    elif is_semidefinite(model):
        count, mean, scatter = summarize(data, weights)
        cov = make_sample_covariance(scatter, model)
    else:
        count, mean, root = compute_centered_root(data, weights)
        cov = Semidefinite.from_root(root)
    return count, Gaussian.from_leaves(mean, cov)


def _compute_resolution(mean: Vector, variances: Vector) -> Scalar:
    """The gradient norm that rounding `mean` to its float type can leave."""
    spacing = jnp.finfo(mean.dtype).eps * mean * linalg.safe_reciprocal(linalg.safe_sqrt(variances))
    return jnp.minimum(jnp.nan_to_num(linalg.norm(spacing)), _MAX_RESOLUTION)


def _estimate_likelihood(
    model: Distribution, x: Any, mask: Mask | None, weights: Weights | None, batch_size: int, key: Array
) -> Scalar:
    """An unbiased estimate of the log-likelihood."""
    rows = jax.random.randint(key, (batch_size,), 0, len(x))
    batch = jax.tree.map(lambda a: a[rows], (x, None if mask is None else jnp.broadcast_to(mask, x.shape), weights))
    return model.log_likelihood(batch[0], mask=batch[1], weights=batch[2]) * (len(x) / batch_size)
