"""Smoothing by two filters, and a backward recursion in whitened coordinates for singular models and for samples."""

import jax.numpy as jnp
from jax import Array

from gaussjax import covariance, linalg
from gaussjax.distributions import LinearGaussian
from gaussjax.state_space import beliefs
from gaussjax.state_space.beliefs import Belief, Likelihood
from gaussjax.state_space.filtering import Filtered, Summary
from gaussjax.state_space.timeline import Chunking, Step, get_batch_shapes, get_time, scan_time


def make_flat_likelihood(steps: Step) -> Likelihood:
    return Likelihood.make_flat(steps.incoming.dim, steps.y.dtype, *get_batch_shapes(get_time(steps, 0)))


def filter_backwards(last: Likelihood, steps: Step, length: int) -> Likelihood:
    """For each state, the likelihood of all later observations. `last` is that of the last state."""

    def absorb_step(later: Likelihood, step: Step) -> tuple[Likelihood, Likelihood]:
        likelihood = beliefs.make_likelihood(step.emission, step.y, step.mask)[0]
        return beliefs.pull_back(likelihood.multiply(later), step.incoming).compress(), later

    return scan_time(absorb_step, last, steps, length, reverse=True)[1]


def filter_backwards_in_chunks(head: Step, chunks: Step, summaries: Summary, chunking: Chunking) -> Likelihood:
    def cross_chunk(later: Likelihood, summary: Summary) -> tuple[Likelihood, Likelihood]:
        return summary.likelihood.multiply(beliefs.pull_back(later, summary.transition)).compress(), later

    first, boundaries = scan_time(
        cross_chunk, make_flat_likelihood(head), summaries, chunking.chunk_count, reverse=True
    )
    return chunking.join(
        filter_backwards(first, head, chunking.head_length), filter_backwards(boundaries, chunks, chunking.length)
    )


def smooth_whitened(filtered: Filtered) -> Belief:
    """The Rauch-Tung-Striebel recursion on each filtered belief's u. Its gains are contractions, so it is stable."""

    def step_back(later: Belief, backward: LinearGaussian) -> tuple[Belief, Belief]:
        mean, root = beliefs.predict(later, backward)
        return Belief(mean, linalg.compress_root(root)), later

    mean, root = filtered.belief
    last = Belief(jnp.zeros_like(mean[0]), jnp.zeros_like(root[0]) + jnp.eye(root.shape[-1], dtype=root.dtype))
    u = scan_time(step_back, last, filtered.backward, len(mean), reverse=True)[1]
    return Belief(mean + linalg.matvec(root, u.mean), linalg.compress_root(linalg.matmul(root, u.root)))


def sample_backwards(filtered: Filtered, normals: Array) -> Array:
    """State paths `(T, ..., d)` from standard normals `(T + 1, ..., d)`."""

    def step_back(u: Array, inputs: tuple[Filtered, Array]) -> tuple[Array, Array]:
        (belief, _, backward), z = inputs
        assert backward is not None
        previous = linalg.matvec(backward.matrix, u) + backward.offset + covariance.transform_normals(backward.noise, z)
        return previous, belief.mean + linalg.matvec(belief.root, u)

    return scan_time(step_back, normals[-1], (filtered, normals[:-1]), len(normals) - 1, reverse=True)[1]
