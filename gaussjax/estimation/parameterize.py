"""Models as plain vectors, for network heads, optimisers and samplers."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gaussjax.core.annotations import UnlabelledLike
from gaussjax.core.checks import validate_finite
from gaussjax.core.modes import standard_promotion
from gaussjax.core.operation import operation
from gaussjax.core.pytree import Batched, Pytree
from gaussjax.core.shapes import Scalar, Vector, check_vector


class Parameterization(Pytree):
    """A map from every real vector of length `size` to a valid model.

    The template's arrays are leaves, so a checkpoint holds them, but their gradient is zero. Weight decay shrinks
    every leaf by one factor: the leaf `decay`, initially 1, records that factor, and `template` divides it out,
    up to one rounding error for each step.

    Instances are hashable and compare by value, as an attribute of a Flax module must.

    Args:
        template: The model at the zero vector.

    Attributes:
        size: The length of a vector.

    Examples:
        >>> p = gj.Parameterization(gj.Diagonal([4.0]))
        >>> print(p.inverse(gj.Diagonal([4.0])))
        [0.]
    """

    _children = ("decayed_template", "decay")
    _static = ("size",)
    decayed_template: Any
    decay: Scalar
    size: int

    def __init__(self, template: Any) -> None:
        if not hasattr(template, "inverse_retract"):
            raise ValueError(f"template must be a distribution or a covariance, but is {type(template).__name__}.")
        size = sum(step.size for step in jax.tree.leaves(make_zero_tangent(template)))
        # Concrete even under `jit`, so that a concrete template gives an instance that holds no tracer.
        with jax.ensure_compile_time_eval():
            decay = jnp.ones((), jax.dtypes.canonicalize_dtype(template.dtype))
        self._store(template, decay, size)

    @property
    def template(self) -> Any:
        """The model at the zero vector. No gradient passes through it."""
        template, decay = lax.stop_gradient((self.decayed_template, self.decay))

        def undo_decay(leaf: jax.Array) -> jax.Array:
            # `decay` has leading axes if this instance is an output of `vmap`.
            return leaf / decay.reshape(decay.shape + (1,) * (leaf.ndim - decay.ndim)).astype(leaf.dtype)

        return jax.tree.map(undo_decay, template)

    def __call__(self, vector: Vector) -> Any:
        """Build the model at a vector.

        Args:
            vector: `(..., size)`. Leading axes become batch axes, before the template's own.

        Returns:
            A model with the structure of the template.
        """
        return _from_vector(self, vector)

    def inverse(self, model: Any) -> Vector:
        """Compute the vector that gives a model.

        Args:
            model: A model with the structure of the template.

        Returns:
            `(..., size)`.

        Raises:
            ValueError: If `model` has another structure or other shapes.
        """
        given: Any = jax.tree.structure(model)
        if given != jax.tree.structure(self.decayed_template):
            raise ValueError(f"model must have the structure of the template, {self.decayed_template}, but is {model}.")
        return _to_vector(self, model)

    def __eq__(self, other: object) -> bool:
        """Equal templates compare equal, so that a rebuilt network does not compile again."""
        if not isinstance(other, Parameterization):
            return NotImplemented
        structure: Any = jax.tree.structure(self)
        return structure == jax.tree.structure(other) and all(
            map(_is_same_leaf, jax.tree.leaves(self), jax.tree.leaves(other))
        )

    def __hash__(self) -> int:
        return hash(jax.tree.structure(self))

    def __repr__(self) -> str:
        return f"Parameterization({self.decayed_template}, size={self.size})"


def parameterize(template: Any) -> Parameterization:
    """Coordinates around a distribution or covariance, in which zero is the template.

    Steps are measured in the template's standard deviations: the mean is μ + L v and the factor is L T,
    with T triangular and its diagonal exponentiated. The template is a constant: its gradient is zero.

    Args:
        template: A distribution or a covariance.

    Returns:
        A `Parameterization`: a function from `(..., size)` vectors to models.

    Raises:
        ValueError: If `template` is not a distribution or a covariance.

    Examples:
        >>> p = gj.parameterize(gj.Gaussian([10.0], [[4.0]]))
        >>> print(p.size, p([1.0, 0.0]).mean)
        2 [12.]
    """
    return Parameterization(template)


@standard_promotion()
def make_zero_tangent(model: Any) -> Any:
    """Zeros, on the host, in the shapes that `model.retract` takes."""
    shapes = jax.eval_shape(lambda m: m.inverse_retract(m), model)
    return jax.tree.map(lambda step: np.zeros(step.shape, step.dtype), shapes)


def _is_same_leaf(first: Any, second: Any) -> bool:
    """Compare concrete arrays by value, and tracers and placeholders by identity."""
    if first is second:
        return True
    for leaf in (first, second):
        if isinstance(leaf, jax.core.Tracer) or not isinstance(leaf, jax.Array | np.ndarray):
            return False
    return first.dtype == second.dtype and np.array_equal(first, second)


@operation
def _from_vector(parameterization: Parameterization, vector: UnlabelledLike) -> Any:
    template = parameterization.template
    zeros, structure = jax.tree.flatten(make_zero_tangent(template))
    ends = np.cumsum([zero.size for zero in zeros])
    check_vector(vector, "vector", int(ends[-1]))
    pieces = jnp.split(validate_finite(vector, "vector"), ends[:-1], -1)
    steps = [piece.reshape(vector.shape[:-1] + zero.shape) for piece, zero in zip(pieces, zeros, strict=True)]
    return template.retract(jax.tree.unflatten(structure, steps))


@operation
def _to_vector(parameterization: Parameterization, model: Batched) -> Vector:
    template = parameterization.template
    batch = model.batch_shape[: max(len(model.batch_shape) - len(template.batch_shape), 0)]
    pieces = []
    for step, zero in zip(
        *map(jax.tree.leaves, (template.inverse_retract(model), make_zero_tangent(template))), strict=True
    ):
        if math.prod(step.shape[len(batch) :]) != zero.size:
            raise ValueError(f"model, {model}, must have the shapes of the template, {template}, and share as it does.")
        pieces.append(jnp.broadcast_to(step, batch + zero.shape).reshape(*batch, zero.size))
    return jnp.concatenate(pieces, -1)
