"""Gaussian variational inference."""

import math
from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from gaussjax import covariance, linalg
from gaussjax.core.annotations import Function, Key, ScalarLike
from gaussjax.core.checks import require
from gaussjax.core.shapes import Matrix, Scalar, Vector, check_count
from gaussjax.covariance.gauge import fix_gauges
from gaussjax.covariance.root import count_normals
from gaussjax.distributions import Gaussian
from gaussjax.estimation.implicit import make_gradient_residual, solve_implicitly
from gaussjax.estimation.loop import Fit, Stopping, iterative, map_over_batch, pad_history
from gaussjax.estimation.optimizer_loop import Problem, maximize, uses_line_search
from gaussjax.estimation.parameterize import make_zero_tangent

LogDensity = Callable[[Vector], Scalar]
LogDensityLike = Annotated[LogDensity, Function(lambda given: jnp.empty(given["init"].dim, given["init"].dtype))]

_DEFAULT_SAMPLES = 16  # for each stochastic step
_MIN_FIXED_PAIRS = 32  # of antithetic samples, for L-BFGS
_FINAL_BATCHES = 32  # of samples, for the final ELBO, the convergence test and derivatives
_FIXED_SAMPLE_TOL = 1e-2
_LEARNING_RATE = 0.02


@iterative
def fit_variational(
    key: Key,
    log_density: LogDensityLike,
    init: Gaussian,
    optimizer: optax.GradientTransformation | None = None,
    *,
    num_samples: int | None = None,
    max_steps: int = 3000,
    tol: ScalarLike | None = None,
    progress: bool = False,
) -> Fit:
    """Find the Gaussian q that maximises the ELBO, E_q[log_density(x)] + entropy(q), and so minimises KL(q ‖ p).

    Gradients are reparameterised, and steps are measured in the standard deviations of q. By default Adam and then
    L-BFGS find the optimum on one fixed set of samples, and Adam on fresh samples removes that set's bias.

    Args:
        key: A JAX random key.
        log_density: A function from one `(d,)` vector to a scalar. It need not be normalised.
        init: Where to start. The result has its covariance structure.
        optimizer: An optax optimiser to use alone: on fixed samples if it has a line search, else on fresh ones.
        num_samples: The samples for each step, rounded up to an even number. The default is 16 fresh ones.
        max_steps: The most steps to take. By default the last third are on fresh samples, and always run.
        tol: The gradient norm, beyond its Monte Carlo error, that counts as converged. The default is 0.03 times the
            square root of the number of parameters. With 0, every step runs.
        progress: Show a progress bar.

    Returns:
        A `Fit` whose `history` and `log_likelihood` are estimates of the ELBO. It is differentiable in whatever
        `log_density` closes over.

    Raises:
        ValueError: If `log_density` does not return a scalar, or is not finite on the samples of `init`.

    Examples:
        >>> init = gj.Gaussian([0.0], gj.Diagonal([1.0]))
        >>> q = gj.fit_variational(jax.random.key(0), lambda x: -jnp.sum((x - 5) ** 2) / 8, init).model
        >>> print(f"{q.mean[0]:.1f} {q.stddev[0]:.1f}")
        5.0 2.0
    """
    check_count(max_steps, "max_steps")
    if num_samples is not None:
        check_count(num_samples, "num_samples")
    output = jax.eval_shape(log_density, jax.ShapeDtypeStruct((init.dim,), init.dtype))
    if output.shape != ():
        raise ValueError(f"log_density must return a scalar, but returns shape {output.shape}. Sum it.")
    pair_count = -(-(num_samples or _DEFAULT_SAMPLES) // 2)
    fixed_key, step_key, final_key = jax.random.split(key, 3)

    def fit_one(init: Gaussian) -> Fit:
        init = lax.stop_gradient(init.retract(make_zero_tangent(init)))
        origin, unravel = ravel_pytree(make_zero_tangent(init))
        stopping = Stopping.from_options(max_steps, tol, progress, init.dtype, 0.03 * math.sqrt(origin.size))
        # With fewer samples than a dense factor has columns, the fixed ELBO would be unbounded.
        fixed_count = max(pair_count, _MIN_FIXED_PAIRS, 2 * origin.size // init.dim)
        fixed_normals = _sample_matched_normals(fixed_key, init, fixed_count)
        is_valid = require(
            jnp.isfinite(_estimate_elbo(init, (log_density, fixed_normals))),
            "log_density",
            "is not finite at the start, on samples of init",
            "It must be finite on all of Rᵈ: transform constrained variables, or start from a narrower init.",
        )

        def run(inputs: tuple[LogDensity, Matrix]) -> Fit:
            def estimate_fixed(model: Gaussian, _: Array | None = None) -> Scalar:
                return _estimate_elbo(model, (inputs[0], fixed_normals))

            def estimate_fresh(model: Gaussian, step: Array | None = None, key: Array = step_key) -> Scalar:
                key = key if step is None else jax.random.fold_in(key, step)
                return _estimate_path_elbo(model, inputs[0], covariance.sample_normals(model.cov, key, (pair_count,)))

            if optimizer is not None or max_steps < 10:
                chosen = optimizer or optax.adam(_LEARNING_RATE)
                stages = [(chosen, estimate_fixed if uses_line_search(chosen, origin) else estimate_fresh, max_steps)]
            else:
                # Adam needs only gradients, so it finds the scales while a far mean leaves the ELBO too few digits.
                warmup_steps, final_steps = max_steps // 10, max_steps // 3
                # Gradient noise adds up along each row of a factor, so longer rows need smaller steps.
                warmup_rate = min(0.1, 0.5 * (init.dim / origin.size) ** 0.5)
                final_rate = min(_LEARNING_RATE, 0.2 * init.dim / origin.size)
                warmup = optax.adam(optax.cosine_decay_schedule(warmup_rate, warmup_steps), b2=0.9)
                stages = [
                    (warmup, estimate_fixed, warmup_steps),
                    (optax.lbfgs(), estimate_fixed, max_steps - warmup_steps - final_steps),
                    (optax.adam(optax.cosine_decay_schedule(final_rate, final_steps)), estimate_fresh, final_steps),
                ]
            model, history, steps = init, jnp.zeros(max_steps, init.dtype), jnp.int32(0)
            for stage_optimizer, objective, stage_steps in stages:
                one = jnp.ones((), init.dtype)
                problem = Problem(objective, one, origin, unravel, 0 * one, True)
                stage = stopping._replace(max_steps=stage_steps, tol=jnp.minimum(stopping.tol, _FIXED_SAMPLE_TOL))
                model, values, count, _ = maximize(problem, model, stage_optimizer, stage, objective is estimate_fresh)
                history, steps = lax.dynamic_update_slice_in_dim(history, values, steps, 0), steps + count
            history = pad_history(history, steps)

            def estimate_gradient(index: Array) -> tuple[Scalar, Vector]:
                return jax.value_and_grad(lambda v: estimate_fresh(model.retract(unravel(v)), index, final_key))(origin)

            values, gradients = lax.map(estimate_gradient, jnp.arange(_FINAL_BATCHES))
            # A variance that underflowed has no gradient left.
            converged = _is_zero_mean(gradients, stopping.tol) & (model.cov.rank() == init.cov.rank())
            return Fit.from_leaves(model, values.mean(), history, steps, converged, jnp.asarray(False))

        final_count = max(fixed_count, _FINAL_BATCHES * _DEFAULT_SAMPLES // 2)
        inputs = log_density, _sample_matched_normals(final_key, init, final_count)
        fit = solve_implicitly(run, make_gradient_residual(_estimate_elbo), _estimate_elbo, inputs, stopping)
        return fit.finalize(fix_gauges(fit.model), is_valid)

    return map_over_batch(fit_one, init=(init, 0))


def _sample_matched_normals(key: Array, model: Gaussian, count: int) -> Matrix:
    """Normals whose second moments are the identity; with too few of them, only on the diagonal."""
    normals = covariance.sample_normals(model.cov, key, (count,)).T
    if count < count_normals(model.cov):
        return (normals / linalg.norm(normals)[:, None]).T * count**0.5
    return linalg.lq(normals)[1].T * count**0.5


def _transform_antithetic(model: Gaussian, normals: Matrix) -> Matrix:
    residuals = covariance.transform_normals(model.cov, normals)
    return model.mean + jnp.concatenate([residuals, -residuals])


def _estimate_elbo(model: Gaussian, inputs: tuple[LogDensity, Matrix]) -> Scalar:
    log_density, normals = inputs
    return jax.vmap(log_density)(_transform_antithetic(model, normals)).mean().astype(model.dtype) + model.entropy()


def _estimate_path_elbo(model: Gaussian, log_density: LogDensity, normals: Matrix) -> Scalar:
    """Its gradient omits the score term (Roeder et al., 2017), so it has no variance where q equals the target."""
    x = _transform_antithetic(model, normals)
    return jnp.mean(jax.vmap(log_density)(x).astype(model.dtype) - lax.stop_gradient(model).log_prob(x))


def _is_zero_mean(gradients: Matrix, tol: Scalar) -> Array:
    """Whether the mean of the rows has a norm under `tol`, after allowing for its sampling error."""
    variances = gradients.var(0, ddof=1) / len(gradients)
    return linalg.squared_norm(gradients.mean(0)) < tol**2 + 2 * variances.sum() + 6 * linalg.norm(variances)
