"""The choice of algorithm for a filter or a smoother."""

import math
from collections.abc import Callable
from typing import Any

from gaussjax import linalg
from gaussjax.covariance import recursion
from gaussjax.covariance.updates import is_tall
from gaussjax.state_space import beliefs, filtering, smoothing
from gaussjax.state_space.beliefs import Belief
from gaussjax.state_space.filtering import Filtered
from gaussjax.state_space.timeline import Chunking, Step, get_batch_shapes, get_time

_MIN_CHUNKED_STEPS = 4


def run_filter(prior: Belief, steps: Step, parallel: bool | None, select: Callable[[Belief, Filtered], Any]) -> Any:
    """`select(last prediction, results)`. It is applied inside each branch, so that what it drops is never stored."""

    def run(is_parallel: bool, prior: Belief, steps: Step) -> Any:
        def run_sequentially() -> Any:
            return select(*filtering.filter_sequentially(prior, steps, len(steps.y)))

        def run_in_chunks() -> Any:
            return select(*filtering.filter_in_chunks(prior, *_summarize(steps)))

        return _branch_on_regularity(steps, run_in_chunks, run_sequentially) if is_parallel else run_sequentially()

    return _choose_mode(run, prior, steps, parallel)


def run_smoother(prior: Belief, steps: Step, parallel: bool | None) -> Filtered:
    """The smoothed beliefs, and each step's log evidence."""

    def run(is_parallel: bool, prior: Belief, steps: Step) -> Filtered:
        def combine_two_filters() -> Filtered:
            if is_parallel:
                chunked = _summarize(steps)
                filtered = filtering.filter_in_chunks(prior, *chunked)[1]
                later = smoothing.filter_backwards_in_chunks(*chunked)
            else:
                filtered = filtering.filter_sequentially(prior, steps, len(steps.y))[1]
                later = smoothing.filter_backwards(smoothing.make_flat_likelihood(steps), steps, len(steps.y))
            return Filtered(beliefs.update(filtered.belief, later).posterior, filtered.log_evidence)

        def smooth_whitened() -> Filtered:
            filtered = filtering.filter_sequentially(prior, steps, len(steps.y), tracks=True)[1]
            return Filtered(smoothing.smooth_whitened(filtered), filtered.log_evidence)

        return _branch_on_regularity(steps, combine_two_filters, smooth_whitened)

    return _choose_mode(run, prior, steps, parallel)


def _summarize(steps: Step) -> tuple[Step, Step, filtering.Summary, Chunking]:
    chunking = Chunking.from_step_count(len(steps.y), steps.incoming.dim)
    head, chunks = chunking.split(steps)
    return head, chunks, filtering.summarize_chunks(chunks, chunking.length), chunking


def _choose_mode(run: Callable[..., Any], prior: Belief, steps: Step, parallel: bool | None) -> Any:
    if parallel is not None or len(steps.y) < _MIN_CHUNKED_STEPS:
        return run(parallel and len(steps.y) >= _MIN_CHUNKED_STEPS, prior, steps)
    batch_size = math.prod(get_batch_shapes(get_time(steps, 0), prior.mean.shape[:-1])[0])
    return linalg.branch_by_time_parallelism(run, len(steps.y), steps.incoming.dim, batch_size, prior, steps)


def _branch_on_regularity(steps: Step, if_regular: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """The likelihood of a state can be whitened only where H Q Hᵀ + R is non-singular."""
    emission = steps.emission
    if not recursion.may_be_singular(emission.noise) or is_tall(emission.noise, steps.incoming.dim):
        return if_regular()
    is_regular = recursion.is_sum_regular(emission.matrix, steps.incoming.noise, emission.noise)
    return linalg.branch_on_batch(is_regular, if_regular, otherwise)
