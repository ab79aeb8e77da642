"""Frozen pytrees, and batches of them."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax.core.shapes import Shape, pad_to


class Pytree:
    """A frozen record whose subclasses name their fields in `_children` and `_static`.

    JAX rebuilds pytrees from tracers, gradients and placeholders, so rebuilding skips `__init__` and its
    checks. The names in `_children` are the stored format.
    """

    _children: ClassVar[tuple[str, ...]] = ()
    _static: ClassVar[tuple[str, ...]] = ()
    _label_axes: ClassVar[str] = "d"  # the symbols of `core.annotations` for its coordinates
    _children_share_labels: ClassVar[bool] = True
    _labels: tuple[tuple[Any, ...] | None, ...] = ()  # for each of those; outside the pytree, so `jit` drops them

    def __init_subclass__(cls) -> None:
        keys = [jax.tree_util.GetAttrKey(name) for name in cls._children]

        def flatten(tree: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
            fields = tree.__dict__
            return [fields[name] for name in cls._children], tuple(fields[name] for name in cls._static)

        def flatten_with_keys(tree: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
            children, static = flatten(tree)
            return list(zip(keys, children, strict=True)), static

        jax.tree_util.register_pytree_with_keys(
            cls, flatten_with_keys, lambda static, children: cls.from_leaves(*children, *static), flatten
        )

    @classmethod
    def from_leaves(cls, *fields: Any) -> Self:
        """Build an instance from its stored fields, leaves first and then static values, with no validation."""
        tree = object.__new__(cls)
        tree._store(*fields)
        return tree

    def _store(self, *fields: Any) -> None:
        self.__dict__.update(zip(self._children + self._static, fields, strict=True))

    def _attach_labels(self, labels: tuple[tuple[Any, ...] | None, ...]) -> Self:
        """A copy whose parts, such as a covariance or the components, have its first labels too."""
        fields = [self.__dict__[name] for name in self._children + self._static]
        if self._children_share_labels:
            fields = [field._attach_labels(labels[:1]) if isinstance(field, Pytree) else field for field in fields]
        copy = self.from_leaves(*fields)
        if any(labels):
            copy.__dict__["_labels"] = labels
        return copy

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; build a new one to change {name}.")


class Batched(Pytree):
    """A pytree whose leaves all start with the same number of batch axes; a shared axis has size 1."""

    _event_ndim: ClassVar[int]  # of the first leaf

    @property
    def _first_leaf(self) -> Array:
        first = self.__dict__[self._children[0]]
        return first._first_leaf if isinstance(first, Batched) else first

    @property
    def _batch_ndim(self) -> int:
        return self._first_leaf.ndim - self._event_ndim

    @property
    def batch_shape(self) -> Shape:
        """The broadcast shape of the leaves' batch axes."""
        ndim = self._batch_ndim
        return jnp.broadcast_shapes(*(leaf.shape[:ndim] for leaf in jax.tree.leaves(self)))

    @property
    def dtype(self) -> np.dtype:
        """The floating-point dtype of the leaves."""
        return self._first_leaf.dtype

    @property
    def names(self) -> tuple[Any, ...] | None:
        """The d coordinate names, or None. Pickling and eager methods preserve them; `jit` drops them."""
        return self._labels[0] if self._labels else None

    def with_names(self, names: Iterable[Any] | None) -> Self:
        """Name the coordinates.

        Args:
            names: d distinct names, or None to remove them.

        Returns:
            A copy with the same leaves.

        Raises:
            ValueError: If `names` does not hold d distinct names.
        """
        labels = None if names is None else (names,) if isinstance(names, str) else tuple(names)
        dim = self.dim  # type: ignore[attr-defined]
        if labels is not None and not len(labels) == len(set(labels)) == dim:
            raise ValueError(f"names must be {dim} distinct names, one for each coordinate, but is {labels}.")
        return self._attach_labels((labels, *self._labels[1:]))

    def broadcast_to(self, batch_shape: Shape) -> Self:
        """Broadcast every leaf to `batch_shape`, as `vmap` and `scan` require to map over a shared axis.

        Args:
            batch_shape: The batch shape of the result.

        Returns:
            An instance of the same structure, in which no leaf is shared across the batch.

        Raises:
            ValueError: If a leaf does not broadcast to `batch_shape`.
        """
        shape = (batch_shape,) if isinstance(batch_shape, int) else tuple(batch_shape)
        return self._map_leaves(lambda leaf, event: jnp.broadcast_to(leaf, shape + event))

    def __getitem__(self, index: Any) -> Self:
        """Index the batch axes.

        Args:
            index: Any NumPy index into an array of shape `batch_shape`.

        Returns:
            An instance of the same structure. A leaf that the whole batch shares is still stored once.

        Raises:
            IndexError: If a concrete index is out of range, or there are more indices than batch axes.
        """
        index = index if isinstance(index, tuple) else (index,)
        index = tuple(np.asarray(part) if isinstance(part, list) else part for part in index)
        batch = self.batch_shape
        # JAX clamps an index that is out of range, so let NumPy try it first.
        known = tuple(np.zeros(p.shape, p.dtype) if isinstance(p, jax.core.Tracer) else p for p in index)
        ndim = np.broadcast_to(0, batch)[known].ndim

        def index_leaf(leaf: Array, event: Shape) -> Array:
            own = leaf.shape[: len(batch)]
            if own != batch and all(size == 1 for size in own):
                return leaf.reshape((1,) * ndim + event)
            return jnp.broadcast_to(leaf, batch + event)[index + (slice(None),) * len(event)]

        return self._map_leaves(index_leaf)

    def _map_leaves(self, function: Callable[[Array, Shape], Array]) -> Self:
        """Apply `function(leaf, event_shape)` to every leaf."""
        ndim = self._batch_ndim
        mapped = jax.tree.map(lambda leaf: function(leaf, leaf.shape[ndim:]), self)
        return mapped._attach_labels(self._labels) if self._labels else mapped

    def _summarize(self) -> str:
        return f"dim={self.dim}"  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        try:
            batch = f", batch_shape={self.batch_shape}" if self.batch_shape else ""
            return f"{type(self).__name__}({self._summarize()}{batch}, {self.dtype})"
        except (AttributeError, IndexError, TypeError, ValueError):  # the leaves are not a model's arrays
            fields = ", ".join(f"{name}={value!r}" for name, value in self.__dict__.items())
            return f"{type(self).__name__}({fields})"


Model = TypeVar("Model", bound=Batched)


def pad_batch(model: Model, batch_ndim: int) -> Model:
    """Prepend batch axes of size 1, up to `batch_ndim`."""
    return model._map_leaves(lambda leaf, event: pad_to(leaf, batch_ndim + len(event)))


def append_batch_axis(model: Model) -> Model:
    """Append a batch axis of size 1, to broadcast against rows or components."""
    return model._map_leaves(lambda leaf, event: jnp.expand_dims(leaf, leaf.ndim - len(event)))


def multiply_leaves(model: Model, factor: Array) -> Model:
    """Multiply each leaf by `factor`, whose axes are batch axes."""
    return model._map_leaves(lambda leaf, event: leaf * factor.reshape(factor.shape + (1,) * len(event)))
