"""Several devices and several processes. Each needs its own interpreter, which runs this file as a script."""

import functools
import os
import re
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import gaussjax as gj
from tests import catalogue
from tests.helpers import KEY, ROOT, assert_close, covariance, moments, with_gradient


def start_process(*args, devices=1):
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-m", "tests.test_devices", *map(str, args)]
    return subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for_success(*processes):
    try:
        for process in processes:
            output = process.communicate(timeout=600)[0]
            assert process.returncode == 0 and "checked" in output, output
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.slow
def test_four_devices(kind):
    wait_for_success(start_process("devices", kind, devices=4))


@pytest.mark.slow
def test_inside_shard_map():
    wait_for_success(start_process("manual", devices=2))


@pytest.mark.skipif(sys.platform != "linux", reason="CPU collectives need gloo")
@pytest.mark.slow
def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    wait_for_success(start_process("process", 0, port), start_process("process", 1, port))


def make_rows(n=140_000):
    rng = np.random.default_rng(0)
    return (rng.standard_normal((n, 5)) + 4 * rng.integers(2, size=(n, 1))).astype(np.float32)


def make_mesh(count, kind="Auto"):
    return jax.make_mesh((count,), ("rows",), axis_types=(AxisType[kind],))


def run_row_operations(x):
    g = gj.Gaussian(np.zeros(5), np.eye(5))
    mix = gj.fit_mixture(KEY, x, 2, num_starts=1).model
    return g.log_prob(x), gj.Moments.from_data(x), gj.mle(x), gj.fit(g, x).log_likelihood, mix.log_likelihood(x)


def run_batch_operations(x, covs):
    g = gj.Gaussian(x, covs)
    gradient = jax.grad(lambda covs: gj.Gaussian(x, covs).log_prob(x / 2).sum())(covs)
    spectral = g.principal_axes()[0], gj.wasserstein(g, gj.Gaussian(x, covs @ covs))
    return g.log_prob(x / 2), gradient, moments(g.condition([3, 1], x[:, :2])), spectral


def check_sharding(kind):
    sharding = NamedSharding(make_mesh(4, kind), PartitionSpec("rows"))
    covs = covariance(np.random.default_rng(0), 5, (1000,)).astype(np.float32)
    for function, args in ((run_row_operations, (make_rows(),)), (run_batch_operations, (make_rows(1000), covs))):
        sharded = jax.device_put(args, sharding)
        program = jax.jit(function).lower(*sharded).compile()
        assert_close(program(*sharded), jax.jit(function)(*args))
        for kind, shapes in re.findall(
            r"= (.*?) (all-gather|all-to-all|collective-permute|all-reduce)\(", program.as_text()
        ):
            sizes = [np.prod([int(n) for n in shape.split(",")]) for shape in re.findall(r"\[([\d,]+)\]", kind)]
            assert max(sizes, default=1) < len(args[0]) / 50, f"{shapes} of {kind} in {function.__name__}"
    local = jax.shard_map(
        lambda x: gj.Moments.from_data(x).all_reduce("rows"),
        mesh=sharding.mesh,
        in_specs=sharding.spec,
        out_specs=PartitionSpec(),
    )
    assert_close(jax.jit(local)(jax.device_put(make_rows(), sharding)), gj.Moments.from_data(make_rows()))
    per_device = jax.shard_map(
        run_batch_operations, mesh=sharding.mesh, in_specs=sharding.spec, out_specs=sharding.spec
    )
    assert_close(jax.jit(per_device)(*sharded), jax.jit(run_batch_operations)(*args))


def check_shard_map():
    """Each device has rows of its own, and they share the parameters."""
    mesh, split, shared = make_mesh(2), PartitionSpec("rows"), PartitionSpec()
    x, cov = make_rows(2_000_000), covariance(np.random.default_rng(0), 5).astype(np.float32)

    def map_over_devices(function, **options):
        def add_device_axis(cov, x):
            return jax.tree.map(lambda leaf: leaf[None], function(cov, x))

        return jax.jit(jax.shard_map(add_device_axis, mesh=mesh, in_specs=(shared, split), out_specs=split, **options))

    def compute_gradient(cov, x):  # JAX sums the gradient of a shared argument over the devices
        return jax.grad(lambda cov: gj.Gaussian(np.zeros(5), cov).log_likelihood(x) / 2e6)(cov)

    x_float64, precision = x.astype(float), np.linalg.inv(cov.astype(float))
    expected = (precision @ (x_float64.T @ x_float64 / len(x)) @ precision - precision) / 2
    assert_close(map_over_devices(compute_gradient)(cov, x), np.stack([expected, expected]))
    per_device = np.stack([np.cov(half.T, ddof=0) for half in np.split(x_float64, 2)])
    assert_close(map_over_devices(lambda _, x: gj.Moments.from_data(x).covariance)(cov, x), per_device)
    fitted = map_over_devices(
        lambda cov, x: gj.fit(gj.Gaussian(np.zeros(5), cov), x).model.covariance_matrix, check_vma=False
    )
    assert_close(fitted(cov, x), per_device, 1e-3)

    def make_structure_function(name):
        return lambda cov, x: catalogue.call_structure_methods(
            gj.Gaussian(np.zeros(5), catalogue.make_covariance_builders(cov)[name]()), x
        )

    def check_vjp_types(function, x):
        map_over_devices(with_gradient(function)).eval_shape(cov, x)

    def fit_regression(cov, x):
        return gj.LinearGaussian(x, None, gj.Isotropic(1, len(x))).posterior(gj.Gaussian(np.zeros(5), cov), x[:, 0])

    def fit_shared_design(design, y):
        prior = gj.Gaussian(np.zeros(5), np.eye(5))
        return gj.LinearGaussian(design, None, gj.Isotropic(1, len(y))).posterior(prior, y).cov

    def compute_covariances(name, cov, x):  # independent of `x`, so they are replicated across devices
        g = gj.Gaussian(np.zeros(5), catalogue.make_covariance_builders(cov)[name]())
        sensor = gj.LinearGaussian(np.eye(5), None, g.cov)
        return g.condition([1], x[:, :1]).cov, g.condition_masked(x, np.arange(5) != 1).cov, sensor.posterior(g, x).cov

    for name in catalogue.make_covariance_builders(cov):
        check_vjp_types(make_structure_function(name), x[:200])
        replicated = jax.shard_map(
            functools.partial(compute_covariances, name), mesh=mesh, in_specs=(shared, split), out_specs=shared
        )
        jax.eval_shape(replicated, cov, x[:200])
    check_vjp_types(lambda cov, x: catalogue.call_distribution_methods(gj.Gaussian(np.zeros(5), cov), x[0]), x[:2])
    check_vjp_types(fit_regression, x[:10_000])
    replicated = jax.shard_map(fit_shared_design, mesh=mesh, in_specs=(shared, split), out_specs=shared)
    jax.eval_shape(replicated, x[:5000], x[:10_000, 0])
    map_over_devices(lambda _, x: catalogue.call_iterative_fits(x)).eval_shape(cov, x)


def check_multiprocess(index, port):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(index), coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    x = make_rows(2000)
    global_array = jax.make_array_from_process_local_data(
        NamedSharding(make_mesh(2), PartitionSpec("rows")), np.split(x, 2)[int(index)]
    )
    fit = gj.fit(gj.Gaussian(np.zeros(5), np.eye(5)), global_array)
    assert_close(moments(gj.mle(global_array)), (x.mean(0), np.cov(x.T, ddof=0)))
    assert_close(moments(fit.model), (x.mean(0), np.cov(x.T, ddof=0)), 1e-3)


if __name__ == "__main__":
    {"devices": check_sharding, "manual": check_shard_map, "process": check_multiprocess}[sys.argv[1]](*sys.argv[2:])
    print("checked")
