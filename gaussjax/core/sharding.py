"""Arrays sharded over explicit mesh axes, on which JAX refuses any step whose sharding is ambiguous."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes


def call_with_inferred_sharding(function: Callable[[Any], Any], arrays: Any) -> Any:
    """Let the compiler shard the intermediates. A result's axis is sharded as an input's axis of the same length is."""
    types = [jax.typeof(leaf) for leaf in jax.tree.leaves(arrays)]
    mesh = next((t.sharding.mesh for t in types if t.sharding.mesh.explicit_axes), None)
    if mesh is None:
        return function(arrays)
    split = {size: axes for t in types for size, axes in zip(t.shape, t.sharding.spec, strict=False) if axes}

    def get_sharding(result: jax.ShapeDtypeStruct) -> NamedSharding:
        first = next((i for i, size in enumerate(result.shape) if size in split), None)
        return NamedSharding(
            mesh, PartitionSpec(*(split[n] if i == first else None for i, n in enumerate(result.shape)))
        )

    with jax.sharding.use_abstract_mesh(mesh):
        automatic = auto_axes(function, axes=mesh.explicit_axes)
        shapes = jax.eval_shape(lambda a: automatic(a, out_sharding=PartitionSpec()), arrays)
        return automatic(arrays, out_sharding=jax.tree.map(get_sharding, shapes))
