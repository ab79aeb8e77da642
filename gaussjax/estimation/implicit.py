"""Derivatives of an iterative fit by the implicit function theorem, so that no step is stored or differentiated."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from gaussjax import linalg
from gaussjax.core.custom_rules import call_with_rule
from gaussjax.core.modes import standard_promotion
from gaussjax.core.nan import fill_where
from gaussjax.core.shapes import Scalar, Vector
from gaussjax.covariance import Tangent
from gaussjax.estimation.loop import Fit, Stopping
from gaussjax.estimation.parameterize import make_zero_tangent

Objective = Callable[[Any, Any], Scalar]  # of a model and the inputs
Residual = Callable[[Any, Any], Tangent]  # of a model and the inputs; 0 at the optimum


def solve_implicitly(
    run: Callable[[Any], Fit], residual: Residual, log_likelihood: Objective, inputs: Any, stopping: Stopping
) -> Fit:
    """`run(inputs)`, whose `model` and `log_likelihood` are differentiable in `inputs`.

    `residual` and `log_likelihood` must close over no array. `run` must close over none that is differentiated.
    """
    fit = run(lax.stop_gradient(inputs))
    is_defined = fit.converged | stopping.runs_all_steps
    optimum = lax.stop_gradient((fit.model, fit.log_likelihood))
    model, value = _attach_derivative(residual, log_likelihood, optimum, is_defined, inputs)
    return Fit.from_leaves(model, value, fit.history, fit.steps, fit.converged, fit.at_floor)


def make_gradient_residual(objective: Objective) -> Residual:
    """The gradient of `objective` in the model's local coordinates."""

    def compute_gradient(model: Any, inputs: Any) -> Tangent:
        return jax.grad(lambda tangent: objective(model.retract(tangent), inputs))(make_zero_tangent(model))

    return compute_gradient


def solve_em_implicitly(
    run: Callable[[Any], Fit], em_step: Callable[[Any, Any], Any], inputs: Any, stopping: Stopping
) -> Fit:
    """For the fixed point of `em_step(model, inputs)`, which also holds a variance on its floor."""

    def compute_step(model: Any, inputs: Any) -> Tangent:
        return model.inverse_retract(em_step(model, inputs)[1].model)

    return solve_implicitly(run, compute_step, lambda model, inputs: em_step(model, inputs)[0], inputs, stopping)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _attach_derivative(residual: Residual, log_likelihood: Objective, optimum: Any, is_defined: Array, _: Any) -> Any:
    return optimum


@functools.partial(_attach_derivative.defjvp, symbolic_zeros=True)
@standard_promotion()
def _apply_jvp(residual: Residual, log_likelihood: Objective, primals: Any, tangents: Any) -> tuple[Any, Any]:
    model, value = call_with_rule(functools.partial(_attach_derivative, residual, log_likelihood), *primals)
    structure: Any
    leaves, structure = jax.tree.flatten(primals[2])
    changes = {i: t for i, t in enumerate(structure.flatten_up_to(tangents[2])) if not isinstance(t, SymbolicZero)}
    active = {i: leaves[i] for i in changes}
    origin, unravel = ravel_pytree(make_zero_tangent(model))

    def get_inputs(active: dict[int, Array]) -> Any:
        return structure.unflatten([active.get(i, leaf) for i, leaf in enumerate(leaves)])

    def evaluate_residual(model: Any, active: dict[int, Array]) -> Vector:
        return ravel_pytree(residual(model, get_inputs(active)))[0]

    def retract(vector: Vector) -> Any:
        return model.retract(unravel(vector))

    def evaluate_outputs(vector: Vector, active: dict[int, Array]) -> tuple[Any, Scalar]:
        return retract(vector), log_likelihood(retract(vector), get_inputs(active)).astype(value.dtype)

    multiply_jacobian = jax.linearize(lambda vector: evaluate_residual(retract(vector), active), origin)[1]
    change = jax.jvp(functools.partial(evaluate_residual, model), (active,), (changes,))[1]
    step = lax.custom_linear_solve(multiply_jacobian, -change, linalg.solve_by_gmres, linalg.solve_by_gmres)
    step *= 1 + fill_where(~primals[1], jnp.nan, step.dtype)
    return (model, value), jax.jvp(evaluate_outputs, (origin, active), (step, changes))[1]
