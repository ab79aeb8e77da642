"""Time gaussjax beside its peers, on the same inputs, after checking that the results agree."""

import dataclasses
import functools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

rng = np.random.default_rng(0)
KEY = jax.random.key(0)


@dataclasses.dataclass
class Case:
    """Inputs, our function and the peers'. Each is jitted unless marked `disable_outer_jit`."""

    args: tuple
    ours: Callable
    peers: dict[str, Callable]
    tolerance: float = 2e-3
    agree: Callable | None = None  # (ours, baseline) -> bool, in place of the elementwise check
    axes: tuple | int | None = None  # of the arguments, if `vmap` can map ours
    build_models: Callable = lambda *args: args  # our arguments from the peers', outside the timing


@dataclasses.dataclass
class Benchmark:
    operation: str
    size: str
    build: Callable[[], Case | None]
    target_speedup: float = 0.9
    call_mode: str = "jit"
    headline: bool = False


def disable_outer_jit(function, numpy=False):
    """Mark a function to be called without `jit`, and with NumPy arguments if asked."""

    def call(*args):
        return function(*args)

    call.skips_jit, call.numpy = True, numpy
    return call


def sample_normal(*shape):
    return rng.standard_normal(shape)


def make_covariance(*batch, d):
    root = sample_normal(*batch, d, d)
    return root @ root.swapaxes(-1, -2) / d + np.eye(d)


class TimedFunction:
    def __init__(self, function, args):
        self.function = function if getattr(function, "skips_jit", False) else jax.jit(function)
        self.args = jax.tree.map(np.asarray, args) if getattr(function, "numpy", False) else args
        self.best_seconds = np.inf
        start = time.perf_counter()
        self.result = jax.block_until_ready(self.function(*self.args))
        self.first_call_seconds = time.perf_counter() - start

    def time(self, duration_seconds):
        end = time.perf_counter() + duration_seconds
        while True:
            start = time.perf_counter()
            jax.block_until_ready(self.function(*self.args))
            now = time.perf_counter()
            self.best_seconds = min(self.best_seconds, now - start)
            if now > end:
                return


def is_close(ours, baseline, tolerance):
    pairs = zip(jax.tree.leaves(ours), jax.tree.leaves(baseline), strict=True)
    return all(
        np.shape(a) == np.shape(b) and np.abs(a - b).max() <= tolerance * (1 + np.abs(b).max()) for a, b in pairs
    )


def has_same_stddev(ours, baseline):
    """Compare random samples by size and standard deviation, since their values differ."""
    return ours.size == baseline.size and abs(ours.std() / baseline.std() - 1) < 0.02 + 4 / np.sqrt(ours.size)


@functools.cache
def measure_copy_bandwidth():
    """Bytes read and written in a second by a copy far larger than any cache."""
    source = jnp.ones(2**29, jnp.float32)
    copy = TimedFunction(jnp.negative, (source,))
    copy.time(0.2)
    return 2 * source.nbytes / copy.best_seconds


class CompiledBenchmark:
    """A benchmark whose implementations are compiled, and checked to agree."""

    def __init__(self, benchmark, case):
        args = jax.tree.map(jnp.asarray, case.args)
        self.benchmark = benchmark
        self.peers = {name: TimedFunction(function, args) for name, function in case.peers.items()}
        self.ours = TimedFunction(case.ours, case.build_models(*args))
        self.read = TimedFunction(lambda *xs: [jnp.max(x) for x in jax.tree.leaves(xs) if x.dtype.kind == "f"], args)
        self.traffic_bytes = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves((args, self.ours.result)))
        agree = case.agree or (lambda ours, baseline: is_close(ours, baseline, case.tolerance))
        for name, peer in self.peers.items():
            if not agree(*jax.device_get((self.ours.result, peer.result))):
                raise AssertionError(
                    f"{benchmark.operation}, {benchmark.size}, {benchmark.call_mode}: gaussjax and {name} disagree"
                )
        for timed in [self.ours, *self.peers.values()]:
            del timed.result  # many benchmarks may wait to be timed

    def measure(self, seconds):
        """The best time of each implementation over three interleaved rounds of `seconds`."""
        ours, peers = self.ours, self.peers
        for round_index in range(3):
            fastest = min(peer.best_seconds for peer in peers.values())
            for timed in [ours, *peers.values()]:
                if round_index == 0 or (timed.best_seconds < 1 and (timed is ours or timed.best_seconds < 2 * fastest)):
                    timed.time(seconds)
        name, peer = min(peers.items(), key=lambda item: item[1].best_seconds)
        self.read.time(seconds / 4)
        is_gpu = jax.default_backend() == "gpu"  # on a CPU a large copy times page faults, not bandwidth
        return {
            "operation": self.benchmark.operation,
            "size": self.benchmark.size,
            "call_mode": self.benchmark.call_mode,
            "headline": self.benchmark.headline,
            "ms": 1e3 * ours.best_seconds,
            "peer": name,
            "peer_ms": 1e3 * peer.best_seconds,
            "ratio": peer.best_seconds / ours.best_seconds,
            "target_speedup": self.benchmark.target_speedup,
            "compile_s": max(ours.first_call_seconds - ours.best_seconds, 0),
            "peer_compile_s": max(peer.first_call_seconds - peer.best_seconds, 0),
            "read_ms": 1e3 * self.read.best_seconds,
            "bandwidth_share": self.traffic_bytes / ours.best_seconds / measure_copy_bandwidth() if is_gpu else None,
        }
