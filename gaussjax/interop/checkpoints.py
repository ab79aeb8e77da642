"""Migration of checkpoints from earlier format versions."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from gaussjax.estimation import Parameterization

Tree = TypeVar("Tree")


@jax.tree_util.register_static
class _Placeholder:
    """A node with no leaves, as a `Parameterization` was in format version 1."""

    def __init__(self, parameterization: Parameterization) -> None:
        self.parameterization = parameterization


def load_version_1(load: Callable[[Any], Any], skeleton: Tree) -> Tree:
    """Load a checkpoint of format version 1, which stored no leaves of a `Parameterization`.

    Args:
        load: Takes a pytree and returns it with the checkpoint's leaves, such as
            `lambda tree: eqx.tree_deserialise_leaves(path, tree)`.
        skeleton: A pytree of the saved structure. The result keeps each `Parameterization` in it, so build those
            from the templates that were used in training.

    Returns:
        The restored pytree. Saving it writes format version 2.

    Examples:
        >>> skeleton = {"bias": 0.0, "head": gj.parameterize(gj.Diagonal([1.0, 1.0]))}
        >>> leaves = [3.0]
        >>> restored = gj.interop.load_version_1(lambda tree: jax.tree.structure(tree).unflatten(leaves), skeleton)
        >>> print(restored["bias"], restored["head"].size)
        3.0 2
    """
    stripped = _replace_nodes(skeleton, Parameterization, _Placeholder)
    return _replace_nodes(load(stripped), _Placeholder, lambda placeholder: placeholder.parameterization)


def _replace_nodes(tree: Any, node_type: type, replace: Callable[[Any], Any]) -> Any:
    def is_match(node: Any) -> bool:
        return isinstance(node, node_type)

    return jax.tree.map(lambda node: replace(node) if is_match(node) else node, tree, is_leaf=is_match)
