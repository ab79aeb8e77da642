"""Every public operation, at sizes on both sides of each kernel threshold, and in each call mode."""

import functools

from benchmarks import batches, estimators, missing_values, rows, structures
from benchmarks.call_modes import CALL_MODES
from benchmarks.harness import Benchmark

DIMS = (1, 2, 5, 7, 9, 12, 17, 24, 33, 100, 1000)
SPARSE_DIMS = (2, 7, 17, 100)
# These refactor a matrix on scattered indices, which the textbook does not, so they have no target.
SCATTERED = {"condition on odd coordinates", "conditional", "marginal", "Mixture marginal", "StudentT condition"}
CORE = rows.CORE | batches.CORE
OTHERS = batches.OTHERS | rows.OTHERS | structures.OTHERS | estimators.OTHERS | missing_values.OTHERS


def _build_case(call_mode, build, n, d):
    case = build(n, d)
    return case and CALL_MODES[call_mode](case)


def list_benchmarks(dims=None, call_modes=None):
    """By default `jit` runs at each size, and the other modes at d = 5. An eager call gets a small input."""
    for call_mode in call_modes or CALL_MODES:
        for operation, build in (CORE | OTHERS).items():
            get_size = batches.get_batch_size if operation in batches.CORE | batches.OTHERS else rows.get_row_count
            default_dims = (5,) if call_mode != "jit" else DIMS if operation in CORE else SPARSE_DIMS
            for d in dims or default_dims:
                if d > 1 or (operation in CORE and "condition" not in operation):
                    n = get_size(d) if call_mode != "eager" else 1 if get_size is batches.get_batch_size else 20 * d + 1
                    yield Benchmark(
                        operation,
                        f"n={n}, d={d}",
                        functools.partial(_build_case, call_mode, build, n, d),
                        0 if operation in SCATTERED else 0.9,
                        call_mode=call_mode,
                    )
    if "jit" in (call_modes or CALL_MODES):
        for n, d in ((1, 2), (1, 9), (101, 33)):
            build = functools.partial(rows.CORE["log_prob, one Gaussian"], n, d)
            yield Benchmark("log_prob, small input", f"n={n}, d={d}", build)
