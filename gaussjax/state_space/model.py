"""The linear-Gaussian state-space model."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax import covariance, linalg
from gaussjax.core.annotations import Data, Key, MaskLike, ResultAxes
from gaussjax.core.checks import require, require_observed, validate_points
from gaussjax.core.nan import fill_where, propagate_nan
from gaussjax.core.operation import operation
from gaussjax.core.pytree import Batched, append_batch_axis, pad_batch
from gaussjax.core.shapes import (
    Mask,
    Matrix,
    Scalar,
    Shape,
    broadcast_batch_shapes,
    check_count,
    check_dense_size,
    check_ndim,
    pad_to,
)
from gaussjax.covariance import recursion
from gaussjax.distributions import Gaussian, LinearGaussian
from gaussjax.distributions.base import check_type, normalize_shape
from gaussjax.state_space import beliefs, filtering, inference, smoothing
from gaussjax.state_space.beliefs import Belief
from gaussjax.state_space.timeline import Step, scan_time, slice_time


def _get_innovation_scale(models: dict[str, Any], _: Any) -> tuple[None, Array]:
    """The standard deviation of an observation given the previous state, which no prediction improves on."""
    transition, emission = models["self"]._get_timelines()
    variance = linalg.squared_norm(covariance.transform_root(transition.noise, emission.matrix))
    return None, jnp.moveaxis(jnp.sqrt(variance + emission.noise.diagonal()), 0, -2)[..., None, :]


SeriesLike = Annotated[Any, Data("n m", require_observed, _get_innovation_scale, is_observation=True)]


class StateSpaceModel(Batched):
    """x₀ ~ initial, xₜ₊₁ | xₜ ~ transition, and yₜ | xₜ ~ emission.

    Args:
        initial: The distribution of the first state, of dimension d, which `y[0]` observes.
        transition: From d to d. Control inputs are its offsets.
        emission: From d to m.
        time_varying: Whether the last batch axis of `transition` and `emission` is time, of size T or 1.
            `transition[t]` leads from state t to state t + 1.

    Raises:
        ValueError: If the dimensions, batch shapes, time lengths or names of the arguments do not match.

    Examples:
        >>> drift, sensor = gj.LinearGaussian([[1.0]], None, [[0.5]]), gj.LinearGaussian([[1.0]], None, [[1.0]])
        >>> model = gj.StateSpaceModel(gj.Gaussian([0.0], [[1.0]]), drift, sensor)
        >>> print(np.asarray(model.filter([[2.0], [3.0]]).mean[:, 0]).round(3))
        [1. 2.]
    """

    _children = ("initial", "transition", "emission")
    _static = ("time_varying",)
    _event_ndim = 1
    _label_axes = "d m"
    _children_share_labels = False
    initial: Gaussian
    transition: LinearGaussian
    emission: LinearGaussian
    time_varying: bool

    def __init__(
        self, initial: Gaussian, transition: LinearGaussian, emission: LinearGaussian, *, time_varying: bool = False
    ) -> None:
        check_type(initial, Gaussian, "initial")
        models = {"transition": transition, "emission": emission}
        for name, model in models.items():
            check_type(model, LinearGaussian, name)
            expected = (initial.dim if name == "transition" else model.dim, initial.dim)
            if model.matrix.shape[-2:] != expected:
                raise ValueError(
                    f"{name} must have a matrix of shape {expected}, since initial has dimension {initial.dim}, but "
                    f"has {model.matrix.shape[-2:]}."
                )
        check_dense_size(initial.dim)
        shapes = {name: model.batch_shape for name, model in models.items()}
        if time_varying:
            lengths = [(shape or (1,))[-1] for shape in shapes.values()]
            if 1 not in lengths and lengths[0] != lengths[1]:
                raise ValueError(
                    "transition has {} time steps, but emission has {}. Give each T or 1.".format(*lengths)
                )
            shapes = {name: shape[:-1] for name, shape in shapes.items()}
        ndim = len(broadcast_batch_shapes(initial=initial.batch_shape, **shapes))
        padded = (pad_batch(model, ndim + bool(time_varying)) for model in models.values())
        self._store(pad_batch(initial, ndim), *padded, bool(time_varying))
        state_names = {*initial._labels, *transition._labels, *emission._labels[1:]} - {None}
        if len(state_names := {names for names in state_names if isinstance(names[0], str)}) > 1:  # type: ignore[index]
            raise ValueError(f"initial, transition and emission name the states differently: {state_names}.")
        if state_names or emission.names:
            self.__dict__["_labels"] = next(iter(state_names), None), emission.names

    @property
    def dim(self) -> int:
        """The dimension of the state, d."""
        return self.initial.dim

    @operation
    def filter(self, y: SeriesLike, mask: MaskLike | None = None, *, parallel: bool | None = None) -> Gaussian:
        """Compute p(xₜ | y₀, ..., yₜ) for every t.

        Args:
            y: `(..., T, m)`. Its leading axes broadcast against the batch.
            mask: `(..., T, m)`, True where a value was observed. Series with no mask share their covariances.
            parallel: Whether to run in chunks, with depth O(√T). By default the platform and the sizes decide.

        Returns:
            A `Gaussian` of batch shape `(..., T)`.

        Raises:
            ValueError: If `y` has the wrong shape, holds a NaN that is not masked, or is off the support.
        """
        belief, log_evidence, _ = inference.run_filter(*self._prepare(y, mask), parallel, lambda _, results: results)
        return self._build_states(belief, jnp.cumsum(_find_failures(log_evidence), 0))

    @operation
    def smooth(self, y: SeriesLike, mask: MaskLike | None = None, *, parallel: bool | None = None) -> Gaussian:
        """Compute p(xₜ | all of y) for every t.

        Args:
            y: `(..., T, m)`.
            mask: As in `filter`.
            parallel: As in `filter`.

        Returns:
            A `Gaussian` of batch shape `(..., T)`.

        Raises:
            ValueError: As in `filter`.
        """
        belief, log_evidence, _ = inference.run_smoother(*self._prepare(y, mask), parallel)
        return self._build_states(belief, _find_failures(log_evidence).sum(0))

    @operation
    def log_likelihood(self, y: SeriesLike, mask: MaskLike | None = None, *, parallel: bool | None = None) -> Scalar:
        """Compute log p(y), as the sum of log p(yₜ | y₀, ..., yₜ₋₁).

        Args:
            y: `(..., T, m)`.
            mask: As in `filter`.
            parallel: As in `filter`.

        Returns:
            `(...)`: −inf if an observation is off the support of `Semidefinite` noise.

        Raises:
            ValueError: If `y` has the wrong shape, or holds a NaN that is not masked.
        """
        terms = inference.run_filter(*self._prepare(y, mask), parallel, lambda _, results: results.log_evidence)
        _require_density(terms)
        return terms.sum(0)

    @operation
    def forecast(
        self, y: SeriesLike, num_steps: int, mask: MaskLike | None = None
    ) -> Annotated[Gaussian, ResultAxes("m")]:
        """Compute the distribution of each of the next observations.

        Args:
            y: `(..., T, m)`.
            num_steps: How many steps to forecast. Time-varying parameters must cover T + `num_steps` steps.
            mask: As in `filter`.

        Returns:
            A `Gaussian` over the m outputs, of batch shape `(..., num_steps)`.

        Raises:
            ValueError: As in `filter`.
        """
        check_count(num_steps, "num_steps")
        prior, steps = self._prepare(y, mask, num_steps)
        step_count = len(steps.y)
        prediction, log_evidence = inference.run_filter(
            prior, slice_time(steps, 0, step_count), None, lambda last, results: (last, results.log_evidence)
        )

        def predict_next(prediction: Belief, transition: LinearGaussian) -> tuple[Belief, Belief]:
            belief = Belief(prediction.mean, linalg.compress_root(prediction.root))
            return beliefs.predict(belief, transition), belief

        transition, emission = slice_time((steps.outgoing, steps.emission), step_count, step_count + num_steps)
        mean, root = scan_time(predict_next, prediction, transition, num_steps)[1]
        mean += _find_failures(log_evidence).sum(0)[..., None]
        states = Gaussian.from_leaves(mean, recursion.wrap_root(root))
        return _move_time_last(emission.predict(states))

    @operation
    def sample(self, key: Key, num_steps: int, shape: Shape = ()) -> tuple[Matrix, Matrix]:
        """Draw series from the model. Gradients pass through them to the parameters.

        Args:
            key: A JAX random key.
            num_steps: T.
            shape: The sample shape.

        Returns:
            The states, `shape + batch_shape + (T, d)`, and the observations, `shape + batch_shape + (T, m)`.

        Raises:
            ValueError: If time-varying parameters do not have `num_steps` steps.
        """
        check_count(num_steps, "num_steps")
        shape = normalize_shape(shape) + self.batch_shape
        transition, emission = pad_batch(self, len(shape))._get_timelines(num_steps, f"num_steps is {num_steps}")
        initial_key, transition_key, emission_key = jax.random.split(key, 3)
        first = self.initial.mean + covariance.sample_residuals(self.initial.cov, initial_key, shape)
        shifts = transition.offset + covariance.sample_residuals(transition.noise, transition_key, (num_steps, *shape))

        def advance(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            return linalg.matvec(inputs[0], state) + inputs[1], state

        states = scan_time(advance, first, (transition.matrix, shifts), num_steps)[1]
        noise = covariance.sample_residuals(emission.noise, emission_key, (num_steps, *shape))
        observations = linalg.matvec(emission.matrix, states) + emission.offset + noise
        return jnp.moveaxis(states, 0, -2), jnp.moveaxis(observations, 0, -2)

    @operation
    def sample_posterior(self, key: Key, y: SeriesLike, mask: MaskLike | None = None, shape: Shape = ()) -> Matrix:
        """Draw whole state paths from p(x | y), by forward filtering and backward sampling.

        Args:
            key: A JAX random key.
            y: `(..., T, m)`.
            mask: As in `filter`.
            shape: The sample shape.

        Returns:
            `shape + (..., T, d)`.

        Raises:
            ValueError: As in `filter`.
        """
        prior, steps = self._prepare(y, mask)
        filtered = filtering.filter_sequentially(prior, steps, len(steps.y), tracks=True)[1]
        normals_shape = (len(steps.y) + 1, *normalize_shape(shape), *filtered.belief.mean.shape[1:])
        paths = smoothing.sample_backwards(filtered, linalg.draw(jax.random.normal, key, normals_shape, self.dtype))
        return jnp.moveaxis(paths + _find_failures(filtered.log_evidence).sum(0)[..., None], 0, -2)

    def _summarize(self) -> str:
        return f"{self.dim} states, {self.emission.dim} outputs" + (", time-varying" if self.time_varying else "")

    def _get_timelines(self, length: int | None = None, source: str = "") -> tuple[LinearGaussian, LinearGaussian]:
        """`transition` and `emission` with time as their first axis, which is checked against `length`."""
        timelines = []
        for name in ("transition", "emission"):
            model = getattr(self, name) if self.time_varying else append_batch_axis(getattr(self, name))
            if length is not None and model.batch_shape[-1] not in (1, length):
                raise ValueError(f"{name} has {model.batch_shape[-1]} time steps, but {source}. Give it {length} or 1.")
            timelines.append(jax.tree.map(lambda leaf: jnp.moveaxis(leaf, self._batch_ndim, 0), model))
        return timelines[0], timelines[1]

    def _prepare(self, y: Matrix, mask: Mask | None, extra_steps: int = 0) -> tuple[Belief, Step]:
        """The first prediction and the timeline of steps, all with the same number of batch axes."""
        check_ndim(y, "y", "T, m", "For a series of scalars, pass y[:, None].")
        if mask is not None and mask.shape[-1:] == (1,):
            mask = jnp.broadcast_to(mask, (*mask.shape[:-1], y.shape[-1]))
        y = validate_points(y, mask, "y", self.emission.dim)
        step_count = y.shape[-2]
        if step_count == 0:
            raise ValueError(f"y has no time steps: its shape is {y.shape}.")
        ndim = len(broadcast_batch_shapes(model=self.batch_shape, y=y.shape[:-2]))
        source = f"y has {step_count}" + (f" and num_steps is {extra_steps}" if extra_steps else "")
        model = pad_batch(self, ndim)
        transition, emission = model._get_timelines(step_count + extra_steps, source)
        y, mask = jax.tree.map(lambda x: jnp.moveaxis(pad_to(x, ndim + 2), -2, 0), (propagate_nan(y, y), mask))
        # The first step has no incoming transition. Repeating the next one keeps its unused results finite.
        incoming = jax.tree.map(lambda leaf: jnp.concatenate([leaf[:1], leaf[:-1]]), transition)
        root = covariance.compute_square_root(model.initial.cov)
        noise_columns = jax.eval_shape(lambda noise: covariance.factorize(noise).to_matrix(), transition.noise).shape[
            -1
        ]
        root = jnp.pad(root, [(0, 0)] * (root.ndim - 1) + [(0, noise_columns)])
        return Belief(model.initial.mean, root), Step(incoming, emission, transition, y, mask)

    def _build_states(self, belief: Belief, failures: Array) -> Gaussian:
        cov = recursion.build_result(belief.root, self.initial.cov, self.transition.noise, self.emission.noise)
        return _move_time_last(Gaussian.from_leaves(belief.mean + failures[..., None], cov))


def _move_time_last(g: Gaussian) -> Gaussian:
    axis = len(g.batch_shape) - 1
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, axis), g)


def _require_density(log_evidence: Array) -> Array:
    return require(
        ~jnp.isnan(jnp.moveaxis(log_evidence, 0, -1)),
        "y",
        "has no density: an exact output is determined by earlier values, so it is redundant or off the support",
        "Add noise to that output, or give emission gj.Semidefinite noise. This also happens if the model holds NaN.",
    )


def _find_failures(log_evidence: Array) -> Array:
    """NaN at each step whose observation has no density or is off the support, and 0 elsewhere."""
    _require_density(log_evidence)
    problem = "is off the support: it breaks an exact relation with earlier observations"
    require(~jnp.isneginf(jnp.moveaxis(log_evidence, 0, -1)), "y", problem, "Mask that value, or add noise.")
    return fill_where(~jnp.isfinite(log_evidence), jnp.nan, log_evidence.dtype)
