"""The interface of a covariance structure."""

import abc
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import jax
import jax.numpy as jnp

from gaussjax import linalg
from gaussjax.core.arrays import as_array, get_float_dtype
from gaussjax.core.checks import require_finite
from gaussjax.core.operation import operation
from gaussjax.core.pytree import Batched
from gaussjax.core.shapes import Scalar, Square, Vector, broadcast_batch_shapes, check_dense_size, pad_to
from gaussjax.covariance.root import factorize

Tangent: TypeAlias = Any  # a pytree of arrays, each with the batch axes of the leaf that it updates


class Covariance(Batched, abc.ABC):
    """A covariance Σ, or a batch of them. Vectors `(..., d)` broadcast against the batch.

    A new structure declares its fields in the class statement, as in
    `class Banded(gj.Covariance, leaves={"bands": 2}, static=["dim"])`, where each leaf has the given number of
    event axes and any leading batch axes. It implements `dim`, `whiten`, `unwhiten`, `solve` and `log_det` for a
    positive definite Σ. Every other operation then works, through a dense matrix where it needs one.

    Args:
        *args: The leaves and then the static values, in the order of the class statement.
        **kwargs: The same fields by name.

    Raises:
        TypeError: If the class declares no leaves.
        ValueError: If a leaf is not finite, has too few axes, or has a batch shape that does not broadcast.

    Examples:
        >>> cov = gj.Diagonal([4.0, 9.0])
        >>> print(cov.dim, cov.whiten(jnp.array([2.0, 3.0])))
        2 [1. 1.]
    """

    _leaf_event_ndims: ClassVar[Mapping[str, int]] = {}

    def __init_subclass__(cls, leaves: Mapping[str, int] | None = None, static: Sequence[str] = ()) -> None:
        if leaves:
            cls._children, cls._static = tuple(leaves), tuple(static)
            cls._leaf_event_ndims, cls._event_ndim = dict(leaves), next(iter(leaves.values()))
            if "dim" in static:
                cls.dim = property(lambda self: self.__dict__["dim"])  # type: ignore[assignment]
        super().__init_subclass__()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        event_ndims, class_name = self._leaf_event_ndims, type(self).__name__
        if not event_ndims:
            raise TypeError(
                f'{class_name} declares no leaves. Write {class_name}(gj.Covariance, leaves={{"name": 1}}).'
            )
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in self._children + self._static])
        fields = signature.bind(*args, **kwargs).arguments
        leaves = {name: as_array(fields[name], name) for name in event_ndims}
        for name, leaf in leaves.items():
            require_finite(leaf, name)
            if leaf.ndim < event_ndims[name]:
                raise ValueError(f"{name} must have at least {event_ndims[name]} axes, but has shape {leaf.shape}.")
        shapes = {name: leaf.shape[: leaf.ndim - event_ndims[name]] for name, leaf in leaves.items()}
        batch_ndim, dtype = len(broadcast_batch_shapes(**shapes)), get_float_dtype(leaves)
        padded = (pad_to(jnp.asarray(leaf, dtype), batch_ndim + event_ndims[name]) for name, leaf in leaves.items())
        self._store(*padded, *(fields[name] for name in self._static))

    @property
    @abc.abstractmethod
    def dim(self) -> int:
        """The number of coordinates, d."""

    @abc.abstractmethod
    def whiten(self, residual: Vector) -> Vector:
        """Map N(0, Σ) to N(0, I): R⁻¹ residual, for the R of `unwhiten`.

        Args:
            residual: `(..., d)`.

        Returns:
            `(..., d)`.
        """

    @abc.abstractmethod
    def unwhiten(self, z: Vector) -> Vector:
        """Map N(0, I) to N(0, Σ): R z, for any square R with R Rᵀ = Σ.

        Args:
            z: `(..., d)`.

        Returns:
            `(..., d)`.
        """

    @abc.abstractmethod
    def solve(self, residual: Vector) -> Vector:
        """Compute Σ⁻¹ residual.

        Args:
            residual: `(..., d)`.

        Returns:
            `(..., d)`.
        """

    @abc.abstractmethod
    def log_det(self) -> Scalar:
        """Compute the logarithm of the product of the non-zero eigenvalues of Σ.

        Returns:
            An array of the batch shape.
        """

    @property
    @operation
    def matrix(self) -> Square:
        """Σ as a `(..., d, d)` array."""
        check_dense_size(self.dim)
        scale, columns, _ = factorize(self)
        matrix = 0 if columns is None else linalg.gram(columns)
        return jnp.asarray(matrix if scale is None else matrix + linalg.diagonal_matrix(scale**2))

    @property
    def num_parameters(self) -> int:
        """The number of free parameters in the whole batch. It has no default, since leaves may be redundant."""
        raise NotImplementedError(f"{type(self).__name__} does not define num_parameters, which aic and bic need.")

    def diagonal(self) -> Vector:
        """Compute the variances.

        Returns:
            `(..., d)`.
        """
        scale, columns, _ = factorize(self)
        return jnp.asarray(
            (0 if scale is None else scale**2) + (0 if columns is None else linalg.squared_norm(columns))
        )

    def rank(self) -> Scalar:
        """Compute the dimension of the support.

        Returns:
            A float array that broadcasts to the batch shape.
        """
        return jnp.asarray(self.dim, self.dtype)

    def squared_mahalanobis(self, x: Vector, mean: Vector) -> Scalar:
        """Compute (x − mean)ᵀ Σ⁻¹ (x − mean).

        Args:
            x: `(..., d)`.
            mean: `(..., d)`.

        Returns:
            `(...)`: infinite off the support, and NaN for an infinite `x`.
        """
        return linalg.squared_norm(self.whiten(linalg.compute_residual(x, mean)))

    def retract(self, tangent: Tangent) -> Self:
        """Apply a step in local coordinates, for `fit` and `parameterize`. By default it is added to the leaves.

        Args:
            tangent: A pytree of the structure that `inverse_retract` returns.

        Returns:
            A covariance of the same structure.
        """
        return jax.tree.unflatten(jax.tree.structure(self), map(jnp.add, jax.tree.leaves(self), tangent))

    def inverse_retract(self, other: Self) -> Tangent:
        """Compute the step in local coordinates that leads to `other`.

        Args:
            other: A covariance of the same structure.

        Returns:
            The `tangent` for which `retract(tangent)` is `other`.
        """
        return tuple(map(jnp.subtract, jax.tree.leaves(other), jax.tree.leaves(self)))
