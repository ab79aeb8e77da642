"""The one loop behind every iterative fit, and its result."""

import functools
import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.checks import is_eager_call, is_traced, validate_non_negative
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import Parameters, Result, operation
from gaussjax.core.padding import round_row_count
from gaussjax.core.pytree import Batched, Pytree
from gaussjax.core.shapes import Scalar, broadcast_batch_shapes, check_count
from gaussjax.estimation.progress import ProgressBar

_MIN_ROW_COST = 16  # in columns; the reference kernels are no faster for narrower rows

# `jax_debug_nans` is not part of the key of a cached trace, and this context is.
_avoid_nan_padding = jax.make_user_context(False)


class ConvergenceWarning(UserWarning):
    """A fit stopped short of the optimum, or the data do not determine one.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", gj.ConvergenceWarning)  # raise in place of warning
    """


class Fit(Pytree):
    """The result of an iterative fit.

    Attributes:
        model: The fitted distribution.
        log_likelihood: Of `model`, summed over the rows, without any prior.
        history: `(..., max_steps)`: the objective after each step, and NaN after the last. Under
            `jax_debug_nans` the last objective is repeated instead.
        steps: How many steps ran.
        converged: Whether `model` is within `tol` of an optimum, or as near as the float type can tell.
        at_floor: Whether a variance ended on its floor.

    `model` and `log_likelihood` have the derivatives of the optimum, which are NaN unless the fit converged or had
    `tol=0`. The other attributes have no derivative.

    Examples:
        >>> fit = gj.fit_missing([[1.0], [np.nan], [3.0]])
        >>> print(fit.converged, fit.model)
        True Gaussian(Dense, dim=1, float32)
    """

    _children = ("model", "log_likelihood", "history", "steps", "converged", "at_floor")
    model: Any
    log_likelihood: Scalar
    history: Array
    steps: Scalar
    converged: Scalar
    at_floor: Scalar

    @property
    def _label_axes(self) -> str:  # type: ignore[override]
        return self.model._label_axes

    @property
    def _nan_checked_fields(self) -> Any:
        return self.model, self.log_likelihood

    def _attach_labels(self, labels: Any) -> "Fit":
        return Fit.from_leaves(self.model._attach_labels(labels), *(self.__dict__[name] for name in self._children[1:]))

    def finalize(self, model: Any, is_valid: Array | bool = True) -> "Fit":
        """Replace the model, and make the whole result a failure where the input was not `is_valid`."""
        is_valid = is_valid & ~jnp.isnan(self.log_likelihood)
        floats = set_nan_unless(jnp.asarray(is_valid), (model, self.log_likelihood, self.history))
        return Fit.from_leaves(*floats, self.steps, self.converged & is_valid, self.at_floor)

    def __repr__(self) -> str:
        if not isinstance(self.steps, jax.Array | np.ndarray) or is_traced(self.steps):
            return f"Fit({self.model})"
        if self.steps.ndim:
            return f"Fit({self.model}, {self.converged.sum()} of {self.converged.size} converged)"
        outcome = "converged in" if self.converged else "not converged after"
        floor = ", at a variance floor" if self.at_floor else ""
        return f"Fit({self.model}, log_likelihood={self.log_likelihood:.7g}, {outcome} {self.steps} steps{floor})"


class Stopping(NamedTuple):
    max_steps: int
    tol: Scalar
    runs_all_steps: Array  # asked for with tol = 0
    progress: bool
    max_stalled_steps: int = 20  # without a gain, after which the objective is as high as its precision shows

    @classmethod
    def from_options(
        cls, max_steps: int, tol: Scalar | None, progress: bool, dtype: Any, default: float | None = None
    ) -> "Stopping":
        check_count(max_steps, "max_steps")
        default_tol = jnp.asarray(default or (1e-4 if dtype == jnp.float32 else 1e-7), dtype)
        if tol is None:
            return cls(max_steps, default_tol, jnp.asarray(False), progress)
        return cls(max_steps, jnp.where(validate_non_negative(tol, "tol") == 0, default_tol, tol), tol == 0, progress)


class HasObjective(Protocol):
    @property
    def objective(self) -> Scalar: ...


State = TypeVar("State", bound=HasObjective)


class _Carry(NamedTuple):
    state: Any
    history: Array
    steps: Array
    converged: Array
    interrupted: Array  # leave the inner loop
    best: Scalar
    stalled_steps: Array  # steps since `best` rose


def iterate(
    step: Callable[[State], State],
    state: State,
    has_converged: Callable[[State, Array], Array],
    stopping: Stopping,
    warmup_steps: int = 0,
    should_prune: Callable[[State], Array] | None = None,
    escape: Callable[[State, Array, Array], tuple[State, Array]] | None = None,
) -> tuple[State, Array, Array, Array]:
    """Step until `has_converged(state, stalled)`. Returns the state, the history, the steps and whether it converged.

    The first `warmup_steps` steps do not count. `should_prune(state)` ends a run that has not converged.
    `escape(state, enabled, stalled)` tests a converged state, and returns one to resume from and whether to resume.
    """
    bar = ProgressBar(stopping.max_steps) if stopping.progress else None

    def can_step(carry: _Carry) -> Array:
        return (carry.steps < stopping.max_steps) & ~jnp.isnan(carry.state.objective)

    def advance(carry: _Carry, may_stop: Array) -> _Carry:
        state, steps = step(carry.state), carry.steps + 1
        gained = state.objective - 2 * jnp.finfo(carry.best.dtype).eps * jnp.abs(state.objective) > carry.best
        best, stalled_steps = (
            jnp.where(gained, state.objective, carry.best),
            jnp.where(gained, 0, carry.stalled_steps + 1),
        )
        if bar:
            jax.debug.callback(bar.show, steps, state.objective)
        converged = has_converged(state, stalled_steps >= stopping.max_stalled_steps)
        finished = converged if should_prune is None else converged | should_prune(state)
        history = carry.history.at[jnp.maximum(carry.steps, 0)].set(state.objective)
        return _Carry(state, history, steps, converged, finished & may_stop, best, stalled_steps)

    def run_steps(carry: _Carry, may_stop: Array) -> _Carry:
        return varying.while_loop(lambda c: can_step(c) & ~c.interrupted, lambda c: advance(c, may_stop), carry)

    def run_and_escape(outer: tuple[_Carry, Array, Array]) -> tuple[_Carry, Array, Array]:
        """An outer loop, since under `vmap` a conditional in the inner one would run `escape` at every step."""
        assert escape is not None
        carry, may_stop, _ = outer
        carry = run_steps(carry, may_stop)
        better, found = escape(carry.state, carry.converged, carry.stalled_steps >= stopping.max_stalled_steps)
        moves, resumes = found & can_step(carry), can_step(carry) & (found | stopping.runs_all_steps)
        carry = carry._replace(
            state=jax.tree.map(lambda new, old: jnp.where(moves, new, old), better, carry.state),
            converged=carry.converged & ~found,
            interrupted=~resumes,  # under `vmap`, a finished element still enters the inner loop
            stalled_steps=jnp.where(moves, 0, carry.stalled_steps),
        )
        return carry, found, resumes

    history, false = jnp.zeros(stopping.max_steps, state.objective.dtype), jnp.asarray(False)
    lowest = jnp.full_like(state.objective, -jnp.inf)
    carry = _Carry(state, history, jnp.int32(-warmup_steps), false, false, lowest, jnp.int32(0))
    if escape is None:
        carry = run_steps(carry, ~stopping.runs_all_steps)
    else:
        carry = varying.while_loop(lambda outer: outer[2], run_and_escape, (carry, ~false, ~false))[0]
    if bar:
        jax.debug.callback(bar.close, carry.steps)
    return carry.state, pad_history(carry.history, carry.steps), carry.steps, carry.converged


def pad_history(history: Array, steps: Array) -> Array:
    padding = history[jnp.maximum(steps - 1, 0)] if _avoid_nan_padding.value else jnp.nan
    return jnp.where(jnp.arange(len(history), dtype=jnp.int32) < steps, history, padding)


def iterative(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a public operation of a fit, which returns a `Fit` or a tuple that ends in one. An eager call may warn."""
    compiled, signature = operation(function), inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        work = _estimate_work(signature.bind(*args, **kwargs).arguments)
        with _avoid_nan_padding(bool(jax.config.jax_debug_nans)), linalg.select_backend_by_work(work):
            result = compiled(*args, **kwargs)
        fit: Any = result[-1] if isinstance(result, tuple) else result
        if not is_traced(fit) and not fit.converged.all():
            which = f" for {(~fit.converged).sum()} of {fit.converged.size} fits" if fit.converged.ndim else ""
            advice = "Raise max_steps, or look at the fit's history."
            name = function.__name__.lstrip("_")
            warnings.warn(f"{name} did not converge in {fit.steps.max()} steps{which}. {advice}", ConvergenceWarning, 2)
        return result

    return call


def _estimate_work(arguments: dict[str, Any]) -> float:
    """The size of the data of one eager fit. It is infinite for a batch, and for many starts with a mask."""
    data: Any = arguments.get("data", arguments.get("x"))
    has_masked_starts = "num_components" in arguments and arguments.get("mask") is not None
    if not is_eager_call() or has_masked_starts or len(getattr(data, "shape", ())) != 2:
        return math.inf
    init = arguments.get("init")
    is_batch = np.ndim(arguments.get("weights", 0)) > 1 or (isinstance(init, Batched) and init.batch_shape != ())
    return math.inf if is_batch else round_row_count(data.shape[0]) * max(data.shape[1], _MIN_ROW_COST)


def map_over_batch(function: Callable[..., Any], **arguments: tuple[Any, int]) -> Any:
    """Call a function of one problem on each of a batch. Each argument comes with its count of event axes."""
    values = {name: value for name, (value, _) in arguments.items()}
    shapes = {
        name: value.batch_shape if isinstance(value, Batched) else value.shape[: max(value.ndim - event, 0)]
        for name, (value, event) in arguments.items()
        if value is not None
    }
    batch = broadcast_batch_shapes(**shapes)
    if not batch:
        return function(**values)
    leading = [name for name, shape in shapes.items() if len(shape) == len(batch)]
    mapped = {name: values[name] for name in leading if shapes[name][0] == batch[0]}
    mapped = {name: v.broadcast_to(shapes[name]) if isinstance(v, Batched) else v for name, v in mapped.items()}
    values |= {name: values[name][0] for name in leading if name not in mapped}

    def inner(mapped: dict[str, Any]) -> Any:
        return map_over_batch(function, **{name: (v, arguments[name][1]) for name, v in (values | mapped).items()})

    return jax.vmap(inner)(mapped)
