"""Time and peak memory at the headline sizes and at ten times them."""

import jax
import jax.numpy as jnp

from benchmarks import estimators, headline
from benchmarks.harness import TimedFunction, disable_outer_jit


def identity(function):
    return function


# Each builder takes the size that is scaled. Time and memory should be linear in it.
CASES = [
    ("`log_prob`, one Gaussian, d = 8", "n", 10**6, lambda n: headline.make_one_gaussian(n, 8)),
    ("`log_prob`, a covariance per row, d = 8", "n", 10**5, lambda n: headline.make_per_row(n, 8, identity)),
    ("gradient of `log_likelihood`, d = 64", "n", 10**5, lambda n: headline.make_likelihood_gradient(n, 64)),
    ("`condition`, a covariance per row, d = 8", "n", 10**5, lambda n: headline.make_condition(n, 8, identity)),
    ("`impute`, d = 8", "n", 10**5, lambda n: headline.make_impute(n, 8, identity)),
    ("`LowRank` `log_prob`, 4096 rows", "d", 2048, lambda d: headline.make_low_rank(4096, d, 16)),
    ("Bayesian regression, d = 50", "n", 200_000, lambda n: estimators.make_regression(n, 50)),
    ("`fit`, 200 Adam steps, d = 16", "n", 10**5, lambda n: headline.make_adam_fit(n, 16)),
    ("`fit_mixture`, 10 steps, d = k = 16", "n", 10**5, lambda n: headline.make_mixture_em(n, 16, 16)),
]


def measure_time_and_memory(case):
    args = jax.tree.map(jnp.asarray, case.args)
    program = jax.jit(case.ours).lower(*args).compile()
    timed, memory = TimedFunction(disable_outer_jit(program), args), program.memory_analysis()
    timed.time(0.5)
    return 1e3 * timed.best_seconds, (
        memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    ) / 1e6


if __name__ == "__main__":
    print("| Operation | Size | ms | at 10x | MB | at 10x |\n|---|---|--:|--:|--:|--:|")
    for operation, name, size, build in CASES:
        (ms, mb), (large_ms, large_mb) = measure_time_and_memory(build(size)), measure_time_and_memory(build(10 * size))
        print(
            f"| {operation} | {name} = {size:,} | {ms:.1f} | {large_ms:.0f} | {mb:.0f} | {large_mb:.0f} |", flush=True
        )
