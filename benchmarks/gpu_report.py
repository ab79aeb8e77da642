"""Compile the GPU cases for an H100 with no GPU present, and check their kernel launches and temporary memory.

It needs the `gpu-report` extra. Counts show fusion and memory; they are not timings.
"""

import argparse
import os
import pathlib
import re
import sys
import sysconfig
import time

_NVIDIA_BINARIES = pathlib.Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")  # holds ptxas
os.environ["PATH"] += f"{os.pathsep}{_NVIDIA_BINARIES}"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_autotune_level=0"  # autotuning runs kernels
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import jax  # noqa: E402
import numpy as np  # noqa: E402
from jax.experimental import topologies  # noqa: E402

from benchmarks import gpu, peers, state_space  # noqa: E402

# NVIDIA's figures for the H100 SXM, as XLA's target configuration names them.
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_978_434_048,
    "memory_bandwidth": 3_352_320_000_000,
}

# Per case: the maximum launch count, and the largest d at which it applies. Above that it is relative to the peer.
LAUNCH_LIMITS = {"log_prob": (4, 12), "gradient of log_prob": (12, 8)} | dict.fromkeys(
    ["condition", "condition, scattered", "impute", "posterior", "predict"], (16, 8)
)
MAX_LAUNCHES_PER_PEER_LAUNCH = 4
MAX_TEMPORARY_RATIO = 2  # to inputs plus outputs, at the sizes of LAUNCH_LIMITS


def get_h100_sharding():
    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    capability = "cuda_compute_capability { major: 9 minor: 0 feature_extension: ACCELERATED_FEATURES }"
    config = (
        f'gpu_device_info {{ {capability} {fields} }} platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }}'
    )
    devices = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1").devices
    return jax.NamedSharding(jax.sharding.Mesh(devices, ("gpu",)), jax.P())


def count_launches(hlo):
    """Fusions, copies, sorts and library calls. A loop counts for each known trip, and every branch counts."""
    computations = {match[1]: match[2] for match in re.finditer(r"^(?:ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)\}", hlo, re.M)}

    def count_instruction(line):
        opcode = re.search(r" (fusion|copy|sort|custom-call|while|call|conditional)\(", line)
        if opcode is None:
            return 0
        if opcode[1] == "while":
            trips = re.search(r'known_trip_count":\{"n":"(\d+)', line)
            return count_computation(re.search(r"body=%([\w.-]+)", line)[1]) * (int(trips[1]) if trips else 1)
        if opcode[1] in ("call", "conditional"):
            return sum(count_computation(name) for name in re.findall(r"%([\w.-]+)", line) if name in computations)
        return 1

    def count_computation(name):
        return sum(map(count_instruction, computations[name].splitlines()))

    return count_computation(re.search(r"^ENTRY %(\S+)", hlo, re.M)[1])


def measure_program(function, specs):
    """The launches, the ratio of temporary memory to inputs plus outputs, and the seconds to trace and compile."""
    start = time.perf_counter()
    traced = jax.jit(function, in_shardings=get_h100_sharding()).trace(*specs)
    compiled = traced.lower(lowering_platforms=("cuda",)).compile()
    seconds, memory = time.perf_counter() - start, compiled.memory_analysis()
    ratio = memory.temp_size_in_bytes / (memory.argument_size_in_bytes + memory.output_size_in_bytes)
    return count_launches(compiled.as_text()), ratio, seconds


def report_case(operation, d):
    """Print one line, and return whether it is within its limits. Models are built from their matrices."""
    case = gpu.CASES[operation](gpu.SMALL_BATCH_SIZE, d)
    dtypes = [bool if arg.dtype == bool else np.float32 for arg in case.args]
    specs = list(map(jax.ShapeDtypeStruct, gpu.get_large_shapes(case), dtypes))
    launches, ratio, seconds = measure_program(lambda *args: case.ours(*case.build_models(*args)), specs)
    baselines = {name: measure_program(function, specs) for name, function in case.peers.items()}
    peer, (peer_launches, peer_ratio, peer_seconds) = min(baselines.items(), key=lambda item: item[1])
    limit, max_dim = LAUNCH_LIMITS.get(operation, (0, 0))
    limit = limit if d <= max_dim else MAX_LAUNCHES_PER_PEER_LAUNCH * peer_launches
    passes = launches <= limit and (d > max_dim or ratio <= MAX_TEMPORARY_RATIO)
    print(
        f"| {operation} | {d} | {launches} ({peer_launches}) | {limit} | {ratio:.1f} ({peer_ratio:.1f}) "
        f"| {seconds:.1f} ({peer_seconds:.1f}) | {peer} |{'' if passes else ' OVER THE LIMIT'}",
        flush=True,
    )
    return passes


def report_state_space():
    """A loop counts once for each trip, so these are the launches of a whole call."""
    print("| Operation | Size | Launches | Compile, s | Peers' launches |\n|---|---|--:|--:|---|")
    for models, steps, d, _ in state_space.GPU_SIZES:
        for method in ("filter", "smooth"):
            case = state_space.make_inference(method, models, steps, d, include_parallel=True)
            specs = [jax.ShapeDtypeStruct(arg.shape, np.float32) for arg in case.args]
            launches, _, seconds = measure_program(case.ours, specs)
            baselines = case.peers if peers.is_installed("dynamax") else {}
            counts = ", ".join(f"{name} {measure_program(f, specs)[0]}" for name, f in baselines.items())
            print(f"| {method} | {models or 1} x {steps}, d={d} | {launches} | {seconds:.0f} | {counts} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=[4, 8, 12, 16])
    parser.add_argument("--only", default="", help="a regular expression for the cases to compile")
    parser.add_argument("--state-space", action="store_true", help="the filter and smoother, which have no limit")
    options = parser.parse_args()
    jax.config.update("jax_default_matmul_precision", "highest")
    if options.state_space:
        sys.exit(report_state_space())
    print(f"JAX {jax.__version__}; the peer's figures are in brackets.\n")
    print("| Operation | d | Launches | Limit | Temporary memory | Compile, s | Peer |\n|---|--:|--:|--:|--:|--:|---|")
    results = [
        report_case(operation, d) for operation in gpu.CASES if re.search(options.only, operation) for d in options.dims
    ]
    sys.exit(0 if results and all(results) else 1)
