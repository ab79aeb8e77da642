"""python -m benchmarks --help"""

import argparse
import json
import pathlib
import platform
import statistics

import jax

from benchmarks import call_modes, schedule

parser = argparse.ArgumentParser(description="Time gaussjax beside its peers.")
parser.add_argument("--all", action="store_true", help="every public operation, not only the headline cases")
parser.add_argument("--surface", action="store_true", help="--all without the headline cases")
parser.add_argument("--only", default="", help="a regular expression for the cases to run")
parser.add_argument("--dims", type=int, nargs="+", help="dimensions for every surface case, overriding the defaults")
parser.add_argument("--ways", nargs="+", choices=call_modes.CALL_MODES, help="call modes for the surface cases")
parser.add_argument(
    "--gpu", action="store_true", default=jax.default_backend() == "gpu", help="the GPU's headline cases"
)
parser.add_argument("--backend", default="auto", help="for gj.use_backend")
parser.add_argument("--x64", action="store_true", help="run in float64")
parser.add_argument("--jobs", type=int, default=1, help="processes that compile the cases before any is timed")
parser.add_argument("--seconds", type=float, default=0.08, help="seconds per implementation in each of three rounds")
parser.add_argument("--save", type=pathlib.Path, help="write the results as JSON")
options = parser.parse_args()

print(f"JAX {jax.__version__}, Python {platform.python_version()}, {jax.devices()[0].device_kind}")
print(
    f"{'operation':42}{'size':26}{'mode':6}{'ms':>9} {'fastest peer':>16}{'ms':>9}{'ratio':>8}"
    f"{'target':>7}{'copy':>6}  compile s (peer)"
)
results = {}
for index, result in schedule.run_benchmarks(options):
    results[index] = result
    bandwidth_text = "" if result["bandwidth_share"] is None else f"{result['bandwidth_share']:.0%}"
    if options.save:
        options.save.write_text(json.dumps([results[index] for index in sorted(results)]))
    print(
        f"{result['operation']:42}{result['size']:26}{result['call_mode']:6}{result['ms']:9.3f} "
        f"{result['peer']:>16}{result['peer_ms']:9.3f}"
        f"{result['ratio']:8.2f}{result['target_speedup']:7g}{bandwidth_text:>6}  "
        f"{result['compile_s']:.1f} ({result['peer_compile_s']:.1f})"
        f"{'  MISSED' * (result['ratio'] < result['target_speedup'])}",
        flush=True,
    )
missed_count = sum(result["ratio"] < result["target_speedup"] for result in results.values())
mean_speedup = statistics.geometric_mean(result["ratio"] for result in results.values())
print(f"{len(results)} cases, geometric mean {mean_speedup:.1f}x, {missed_count} under their target")
