"""Maximum likelihood for a state-space model."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from gaussjax.core.annotations import Data, Function, MaskLike, ScalarLike, TreeLike
from gaussjax.core.checks import require, require_observed
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.shapes import Mask, Matrix, Scalar, Vector
from gaussjax.distributions.base import check_type
from gaussjax.estimation.implicit import make_gradient_residual, solve_implicitly
from gaussjax.estimation.loop import Fit, Stopping, iterative
from gaussjax.estimation.optimizer_loop import Problem, maximize
from gaussjax.state_space import StateSpaceModel

ModelBuilder = Annotated[Callable[[Any], StateSpaceModel], Function(lambda arguments: arguments["init_parameters"])]
SeriesLike = Annotated[Any, Data("n m", require_observed, is_observation=True)]

_MAX_STALLED_STEPS = 5  # few suffice, since a stall is then tested against the curvature
_MAX_RESCALING = 100.0  # of a coordinate at one time, so that a flat one does not amplify rounding error


class _Point(NamedTuple):
    """Flat parameters, with a unit for each so that steps and gradients do not depend on the user's."""

    parameters: Vector
    units: Vector
    dim: Scalar  # of an observation

    @property
    def dtype(self) -> Any:
        return self.parameters.dtype

    def retract(self, tangent: Vector) -> "_Point":
        return self._replace(parameters=self.parameters + self.units * tangent)

    def inverse_retract(self, other: "_Point") -> Vector:
        return (other.parameters - self.parameters) / self.units

    def rescale(self, curvatures: Vector) -> "_Point":
        factors = jnp.clip(jnp.abs(curvatures) ** -0.5, 1 / _MAX_RESCALING, _MAX_RESCALING)
        return self._replace(units=self.units * jnp.where(curvatures == 0, 1, factors))


@iterative
def fit_state_space(
    build_model: ModelBuilder,
    init_parameters: TreeLike,
    y: SeriesLike,
    optimizer: optax.GradientTransformation | None = None,
    *,
    mask: MaskLike | None = None,
    max_steps: int = 1000,
    tol: ScalarLike | None = None,
    progress: bool = False,
) -> tuple[Any, Fit]:
    """Maximise `build_model(parameters).log_likelihood(y, mask)` by gradient.

    Args:
        build_model: From a pytree of real parameters to a `StateSpaceModel`. Every real value should give a valid
            model, so pass a variance as its logarithm.
        init_parameters: Where to start.
        y: `(..., T, m)`. All the series share the parameters; for a fit of each, use `jax.vmap`.
        optimizer: As in `fit`. The default is L-BFGS.
        mask: `(..., T, m)`, True where a value was observed.
        max_steps: The most steps to take.
        tol: The gradient norm to stop at, for each time step and in units of unit curvature. With 0, every step runs.
        progress: Show a progress bar.

    Returns:
        The parameters, and a `Fit` whose model is `build_model` of them. Both are differentiable in `y` and in
        whatever `build_model` closes over.

    Raises:
        ValueError: If `y` does not match the model, or the log-likelihood at `init_parameters` is not finite.

    Examples:
        >>> def build_model(log_variance):
        ...     noise = gj.LinearGaussian([[0.0]], None, gj.Isotropic(jnp.exp(log_variance), 1))
        ...     return gj.StateSpaceModel(gj.Gaussian([0.0], [[1.0]]), gj.LinearGaussian([[0.0]], None, [[1.0]]), noise)
        >>> log_variance, fit = gj.fit_state_space(build_model, 0.0, [[2.0], [-2.0]])
        >>> print(f"{np.exp(log_variance):.2f}")
        4.00
    """
    start, unravel = ravel_pytree(init_parameters)
    if start.size == 0:
        raise ValueError("init_parameters has no values, so there is nothing to fit.")
    initial_model = build_model(init_parameters)
    check_type(initial_model, StateSpaceModel, "the result of build_model")
    failure = "gives a log-likelihood that is not finite"
    remedy = "Check that build_model(init_parameters) is a valid model whose support contains y."
    require(jnp.isfinite(ravel_pytree(initial_model)[0]).all(), "init_parameters", failure, remedy)
    terms = initial_model.log_likelihood(y, mask)
    is_valid = require(jnp.isfinite(terms).all(), "init_parameters", failure, remedy)
    stopping = Stopping.from_options(max_steps, tol, progress, start.dtype)._replace(
        max_stalled_steps=_MAX_STALLED_STEPS
    )
    step_count = math.prod(terms.shape) * y.shape[-2]

    def compute_log_likelihood(point: _Point, inputs: tuple[Any, Matrix, Mask | None]) -> Scalar:
        return inputs[0](unravel(point.parameters)).log_likelihood(*inputs[1:]).sum().astype(point.dtype)

    def run(inputs: tuple[Any, Matrix, Mask | None]) -> Fit:
        def objective(point: _Point, _: Array | None = None) -> Scalar:
            return compute_log_likelihood(point, inputs)

        parameters, one = lax.stop_gradient(start), jnp.ones((), start.dtype)
        init = _Point(parameters, jnp.maximum(jnp.abs(parameters), 1), y.shape[-1] * one)
        row_count = step_count * (one if mask is None else jnp.maximum(mask.mean(dtype=one.dtype), 1 / step_count))
        problem = Problem(
            objective, row_count, jnp.zeros_like(parameters), jnp.positive, 0 * one, False, _Point.rescale
        )
        point, *outcome = maximize(problem, init, optimizer or optax.lbfgs(), stopping, False)
        return Fit.from_leaves(point, objective(point), *outcome, jnp.asarray(False))

    residual = make_gradient_residual(compute_log_likelihood)

    fit = solve_implicitly(run, residual, compute_log_likelihood, (build_model, y, mask), stopping)
    parameters = unravel(set_nan_unless(is_valid, fit.model.parameters))
    return parameters, fit.finalize(build_model(parameters), is_valid)
