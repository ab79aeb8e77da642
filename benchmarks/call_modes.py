"""Call modes. Each transforms a jitted `Case`, or returns None if the mode does not apply to it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import disable_outer_jit, is_close


def jit(case):
    return case


def eager(case):
    peers = {name: peer if hasattr(peer, "skips_jit") else disable_outer_jit(peer) for name, peer in case.peers.items()}
    return dataclasses.replace(case, ours=disable_outer_jit(case.ours), peers=peers)


def vmap(case):
    """The peers keep their own batching, which is never slower."""
    return None if case.axes is None else dataclasses.replace(case, ours=jax.vmap(case.ours, case.axes))


def grad(case):
    """Differentiate the results' sum of squares with respect to every float argument."""
    float_indices = tuple(i for i, arg in enumerate(case.args) if jax.tree.leaves(arg)[0].dtype.kind == "f")

    def differentiate(function):
        return jax.grad(lambda *args: sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(function(*args))), float_indices)

    def project_gradients(gradients):
        pairs = zip(jax.tree.leaves([case.args[i] for i in float_indices]), jax.tree.leaves(gradients), strict=True)
        return [_project_gradient(arg, gradient) for arg, gradient in pairs]

    peers = {name: differentiate(peer) for name, peer in case.peers.items() if not hasattr(peer, "skips_jit")}
    if case.agree or not peers:
        return None
    return dataclasses.replace(
        case,
        ours=differentiate(lambda *args: case.ours(*case.build_models(*args))),
        build_models=lambda *args: args,
        peers=peers,
        agree=lambda a, b: is_close(project_gradients(a), project_gradients(b), 1e-2),
    )


def _project_gradient(arg, gradient):
    """Libraries differ in the gradient of the entries that symmetry or triangularity fixes."""
    if arg.ndim < 2 or arg.shape[-1] != arg.shape[-2]:
        return gradient
    if np.allclose(arg, arg.mT):
        return gradient + gradient.mT
    return gradient if np.triu(arg, 1).any() else np.tril(gradient)


CALL_MODES = {mode.__name__: mode for mode in (jit, vmap, grad, eager)}
