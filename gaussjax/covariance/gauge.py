"""Derivatives of leaves that a covariance does not determine, such as the rotation of `LowRank` factors."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gaussjax import linalg
from gaussjax.core.custom_rules import call_with_rule
from gaussjax.core.modes import standard_promotion
from gaussjax.covariance.algebra import rescale
from gaussjax.covariance.kronecker import Kronecker
from gaussjax.covariance.low_rank import LowRank
from gaussjax.covariance.root import stores_root


@jax.custom_jvp
def fix_gauges(model: Any) -> Any:
    """The same model, without the part of its derivative that leaves every covariance unchanged."""
    return model


@fix_gauges.defjvp
@standard_promotion()
def _apply_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    return call_with_rule(fix_gauges, *primals), jax.jvp(_align_nodes, primals, tangents)[1]


def _align_nodes(model: Any) -> Any:
    return jax.tree.map(_align_node, model, is_leaf=lambda node: isinstance(node, LowRank | Kronecker))


def _align_node(node: Any) -> Any:
    """The equivalent leaves that are nearest to the present values."""
    if isinstance(node, LowRank):
        scaled = node.factor * linalg.safe_reciprocal(node.noise_scale)[..., None]
        rotation = linalg.polar(linalg.matmul(scaled.mT, lax.stop_gradient(scaled)))
        change = linalg.keep_derivative(rotation) + jnp.eye(rotation.shape[-1], dtype=node.dtype)
        return LowRank.from_leaves(linalg.matmul(node.factor, change), node.noise_scale)
    if not isinstance(node, Kronecker):
        return node
    left, right = _align_nodes((node.left, node.right))
    if stores_root(left) and stores_root(right) and left.batch_shape == right.batch_shape:
        factor = jnp.exp(linalg.keep_derivative(left.log_det()) / (2 * left.dim))
        left, right = rescale(left, 1 / factor), rescale(right, factor)
    return Kronecker.from_leaves(left, right, node.noise_scale)
