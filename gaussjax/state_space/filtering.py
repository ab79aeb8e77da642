"""The Kalman filter, step by step and in chunks."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp

from gaussjax import covariance, linalg
from gaussjax.core.nan import fill_where
from gaussjax.core.shapes import Scalar, Square
from gaussjax.covariance import recursion
from gaussjax.distributions import LinearGaussian
from gaussjax.state_space import beliefs
from gaussjax.state_space.beliefs import Belief, Likelihood
from gaussjax.state_space.timeline import Chunking, Step, get_batch_shapes, get_time, scan_time


class Filtered(NamedTuple):
    belief: Belief
    log_evidence: Scalar
    backward: LinearGaussian | None = None  # the previous belief's u, given this one's u and the observation


class Summary(NamedTuple):
    """A chunk as one step: given the state before it, the likelihood of its observations and its last state."""

    likelihood: Likelihood
    transition: LinearGaussian


def filter_step(
    prior: Belief, step: Step, is_regular: bool = False, tracks: bool = False, refine: bool = True
) -> tuple[Belief, Filtered]:
    """The next prediction, and this step's results.

    Args:
        prior: The prediction for this step. The first d columns of its root are the previous belief's.
        step: The inputs.
        is_regular: A promise that the innovation's covariance is not singular.
        tracks: Whether to compute `backward`.
        refine: As in `beliefs.update`.
    """
    emission, mask, dim = step.emission, step.mask, prior.mean.shape[-1]
    singular = None
    if not is_regular and covariance.is_semidefinite(emission.noise):
        singular = _update_with_singular_noise(prior, step)
        assert singular.is_independent is not None
        mask = singular.is_independent if mask is None else mask & singular.is_independent
    likelihood, constant = beliefs.make_likelihood(emission, step.y, mask)
    if tracks:
        result, backward = _update_and_track(prior, likelihood)
    else:
        result, backward = beliefs.update(prior, likelihood, refine=refine), None
    belief, log_evidence = result.posterior, constant + result.compute_log_evidence(likelihood)
    if is_regular or likelihood.noise_root is None or not recursion.may_be_singular(emission.noise):
        return beliefs.predict(belief, step.outgoing), Filtered(belief, log_evidence, backward)

    # What an exact output determines must end exact, or the next step would divide by its rounding error.
    stddev, has_exact_output = linalg.norm(prior.root), (emission.noise.rank() < emission.dim)[..., None]
    root = recursion.zero_cancelled_rows(belief.root, jnp.where(has_exact_output, stddev, 0))
    if singular is None:
        rounding = linalg.get_rounding_level(root) * linalg.matvec(jnp.abs(likelihood.matrix), stddev)
        is_determined = (linalg.diagonal(result.innovation_root) <= rounding) & (
            linalg.norm(likelihood.noise_root) == 0
        )
        log_evidence += fill_where(is_determined.any(-1), jnp.nan, root.dtype)
    else:
        assert singular.exact_combinations is not None
        matrix = emission.matrix if step.mask is None else jnp.where(step.mask[..., None], emission.matrix, 0)
        root = recursion.enforce_constraints(root, linalg.matmul(singular.exact_combinations, matrix))
        rank = singular.rank - covariance.count_masked(step.mask, root.dtype)
        log_evidence = covariance.combine_log_density(singular.distance(), singular.log_det, rank)
    belief = Belief(belief.mean, root)
    mean, predicted = beliefs.predict(belief, step.outgoing)
    scale = jnp.where(has_exact_output, linalg.matvec(jnp.abs(step.outgoing.matrix), linalg.norm(root)), 0)
    signal = recursion.zero_cancelled_rows(predicted[..., :dim], scale)
    return Belief(mean, linalg.concatenate([signal, predicted[..., dim:]], -1)), Filtered(
        belief, log_evidence, backward
    )


def _update_with_singular_noise(prior: Belief, step: Step) -> covariance.Update:
    matrix, y, noise = step.emission.matrix, step.y, step.emission.noise
    mean = linalg.matvec(matrix, prior.mean) + step.emission.offset
    if step.mask is not None:
        matrix, mean = jnp.where(step.mask[..., None], matrix, 0), jnp.where(step.mask, mean, 0)
        noise = covariance.marginalize_masked(noise, step.mask)
    return covariance.compute_update(recursion.wrap_root(prior.root), matrix, noise, y, mean)


def _update_and_track(prior: Belief, likelihood: Likelihood) -> tuple[beliefs.Update, LinearGaussian]:
    """Rows for the previous u, appended to the joint root, give its regression on the new u with no inverse."""
    joint, dim = linalg.join_blocks(*beliefs.get_joint_blocks(prior, likelihood)), prior.mean.shape[-1]
    rows = linalg.concatenate([joint, jnp.eye(dim, joint.shape[-1], dtype=joint.dtype)], -2)
    lower = linalg.reorthogonalize(*linalg.lq(rows, graded=True))[0]
    joint_lower, weights, noise_root = linalg.split_blocks(lower, joint.shape[-2])
    result = beliefs.apply_joint_factor(prior, likelihood, *linalg.split_blocks(joint_lower, likelihood.y.shape[-1]))
    matrix = weights[..., -dim:]
    offset = linalg.matvec(weights[..., :-dim], result.whitened)
    if result.tilt_shift is not None:
        offset += linalg.matvec(matrix, result.tilt_shift)
    return result, LinearGaussian.from_leaves(matrix, offset, recursion.wrap_root(noise_root))


def filter_sequentially(prior: Belief, steps: Step, length: int, **options: Any) -> tuple[Belief, Filtered]:
    """The prediction after the last step, and the results of each."""
    shapes = get_batch_shapes(get_time(steps, 0), prior.mean.shape[:-1], prior.root.shape[:-2])
    return scan_time(functools.partial(filter_step, **options), prior.broadcast_to(*shapes), steps, length)


def summarize_chunks(chunks: Step, length: int) -> Summary:
    """The filter from an unknown state. With constant parameters and no mask, the chunks share its covariances."""
    Carry = tuple[Square, Belief, Likelihood]

    def absorb_step(carry: Carry, step: Step) -> tuple[Carry, None]:
        matrix, belief, total = carry
        matrix, belief, likelihood = beliefs.update_conditional(
            linalg.matmul(step.incoming.matrix, matrix),
            beliefs.predict(belief, step.incoming),
            beliefs.make_likelihood(step.emission, step.y, step.mask)[0],
        )
        return (matrix, belief, total.multiply(likelihood).compress()), None

    shapes, dim, dtype = get_batch_shapes(get_time(chunks, 0)), chunks.incoming.dim, chunks.y.dtype
    flat = Likelihood.make_flat(dim, dtype, *shapes)
    init = flat.matrix + jnp.eye(dim, dtype=dtype), Belief(flat.y, flat.matrix), flat
    matrix, belief, likelihood = scan_time(absorb_step, init, chunks, length)[0]
    return Summary(likelihood, LinearGaussian.from_leaves(matrix, belief.mean, recursion.wrap_root(belief.root)))


def filter_in_chunks(
    prior: Belief, head: Step, chunks: Step, summaries: Summary, chunking: Chunking
) -> tuple[Belief, Filtered]:
    """Filter the head, then the chunks' summaries, and then inside all chunks at once."""

    def cross_chunk(belief: Belief, summary: Summary) -> tuple[Belief, Belief]:
        mean, root = beliefs.predict(beliefs.update(belief, summary.likelihood).posterior, summary.transition)
        return Belief(mean, linalg.compress_root(root)), belief

    head_results = filter_sequentially(prior, head, chunking.head_length)[1]
    boundaries = scan_time(cross_chunk, get_time(head_results.belief, -1), summaries, chunking.chunk_count)[1]
    priors = beliefs.predict(boundaries, get_time(chunks.incoming, 0))
    # With the same outputs at every step, whatever they can determine has stopped being diffuse within the head.
    refine = chunks.mask is not None or len(chunks.emission.matrix) > 1
    predictions, chunk_results = filter_sequentially(priors, chunks, chunking.length, is_regular=True, refine=refine)
    return get_time(predictions, -1), chunking.join(head_results, chunk_results)
