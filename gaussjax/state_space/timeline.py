"""Pytrees whose leaves have time as their first axis, of size 1 where a leaf is constant."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax.core import varying
from gaussjax.core.shapes import Mask, Shape, Vector
from gaussjax.distributions import LinearGaussian


class Step(NamedTuple):
    """The inputs of one time step, or a timeline of them."""

    incoming: LinearGaussian  # from the previous state
    emission: LinearGaussian
    outgoing: LinearGaussian  # to the next state
    y: Vector
    mask: Mask | None


def slice_time(tree: Any, start: int, stop: int) -> Any:
    return jax.tree.map(lambda leaf: leaf if len(leaf) == 1 else leaf[start:stop], tree)


def get_time(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[0 if len(leaf) == 1 else index], tree)


def scan_time(step: Callable[..., Any], init: Any, tree: Any, length: int, reverse: bool = False) -> Any:
    """`lax.scan` that closes over the constant leaves."""
    leaves, structure = jax.tree.flatten(tree)

    def run_step(carry: Any, slices: list[Array | None]) -> Any:
        merged = [leaf[0] if value is None else value for leaf, value in zip(leaves, slices, strict=True)]
        return step(carry, jax.tree.unflatten(structure, merged))

    slices = [leaf if len(leaf) > 1 else None for leaf in leaves]
    return varying.scan(run_step, init, slices, length=length, reverse=reverse)


class Chunking(NamedTuple):
    """About √T chunks of about √T steps. A head takes the remainder, so nothing is padded."""

    head_length: int
    chunk_count: int
    length: int

    @classmethod
    def from_step_count(cls, step_count: int, min_head_length: int) -> "Chunking":
        length = math.isqrt(step_count)
        count = (step_count - min(min_head_length, step_count // 2)) // length
        return cls(step_count - count * length, count, length)

    def split(self, tree: Any) -> tuple[Any, Any]:
        """The head, and the chunks with the axes (time within the chunk, chunk, ...)."""

        def stack_chunks(leaf: Array) -> Array:
            if len(leaf) == 1:
                return leaf[None]
            return leaf[self.head_length :].reshape(self.chunk_count, self.length, *leaf.shape[1:]).swapaxes(0, 1)

        return slice_time(tree, 0, self.head_length), jax.tree.map(stack_chunks, tree)

    def join(self, head: Any, chunks: Any) -> Any:
        def join_leaves(head: Array, chunks: Array) -> Array:
            chunks = jnp.broadcast_to(chunks, (self.length, self.chunk_count, *head.shape[1:])).swapaxes(0, 1)
            return jnp.concatenate([head, chunks.reshape(self.chunk_count * self.length, *head.shape[1:])])

        return jax.tree.map(join_leaves, head, chunks)


def get_batch_shapes(step: Step, mean_shape: Shape = (), cov_shape: Shape = ()) -> tuple[Shape, Shape]:
    """The batch shapes of the means and of the covariances. The latter do not depend on offsets or on `y`."""
    models = step.incoming, step.emission
    cov_shape = jnp.broadcast_shapes(
        cov_shape,
        () if step.mask is None else step.mask.shape[:-1],
        *(shape for model in models for shape in (model.matrix.shape[:-2], model.noise.batch_shape)),
    )
    offset_shapes = (model.offset.shape[:-1] for model in models)
    return jnp.broadcast_shapes(mean_shape, cov_shape, step.y.shape[:-1], *offset_shapes), cov_shape
