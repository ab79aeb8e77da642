"""Select and run the benchmarks. Several jobs may compile at once, but only one is ever timed."""

import gc
import multiprocessing
import re
import traceback

import jax

import gaussjax as gj
from benchmarks import gpu, headline, peers, surface
from benchmarks.harness import CompiledBenchmark


def run_benchmarks(options):
    return _run_sequentially(options) if options.jobs == 1 else _run_in_processes(options)


def _select_benchmarks(options):
    peers.import_all()
    jax.config.update("jax_enable_x64", options.x64)
    jax.config.update("jax_default_matmul_precision", "highest")  # so that the peers' results can be compared
    benchmarks = (
        []
        if options.surface
        else list(gpu.list_benchmarks(options.dims) if options.gpu else headline.list_benchmarks())
    )
    if options.all or options.surface:
        benchmarks += surface.list_benchmarks(options.dims, options.ways)
    return [benchmark for benchmark in benchmarks if re.search(options.only, f"{benchmark.operation} {benchmark.size}")]


def _run_sequentially(options):
    for index, benchmark in enumerate(_select_benchmarks(options)):
        if case := benchmark.build():
            with gj.use_backend(options.backend):
                yield index, CompiledBenchmark(benchmark, case).measure(options.seconds)
            jax.clear_caches()
            gc.collect()


def _run_in_processes(options):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        task_queue, result_queue = manager.Queue(), manager.Queue()
        for index in [*range(len(_select_benchmarks(options))), *[None] * options.jobs]:
            task_queue.put(index)
        shared = options, task_queue, result_queue, manager.Barrier(options.jobs), manager.Lock()
        jobs = [context.Process(target=_run_job, args=shared, daemon=True) for _ in range(options.jobs)]
        for job in jobs:
            job.start()
        failures = []
        for _ in jobs:
            for message in iter(result_queue.get, None):
                if isinstance(message, str):
                    failures.append(message)
                else:
                    yield message
    if failures:
        raise RuntimeError("\n".join(failures))


def _run_job(options, *shared):
    with gj.use_backend(options.backend):
        _compile_and_time(options, *shared)


def _compile_and_time(options, task_queue, result_queue, barrier, timing_lock):
    benchmarks, compiled_by_index = _select_benchmarks(options), {}
    for index in iter(task_queue.get, None):
        try:
            if case := benchmarks[index].build():
                compiled_by_index[index] = CompiledBenchmark(benchmarks[index], case)
        except Exception:  # otherwise the other jobs would deadlock at the barrier
            result_queue.put(traceback.format_exc())
    barrier.wait()
    with timing_lock:
        for index, compiled in compiled_by_index.items():
            result_queue.put((index, compiled.measure(options.seconds)))
    barrier.wait()  # process shutdown would disturb the timings
    result_queue.put(None)
