"""Back end selection, and the behaviour of operations under JAX's transformations."""

import jax
import numpy as np
import pytest

import gaussjax as gj
from gaussjax import linalg
from gaussjax.linalg.backends.cpu import tuning
from tests import reference
from tests.helpers import assert_close, covariance, map_and_stack, record_kernels

SPECS = jax.ShapeDtypeStruct((1000, 6, 6), np.float32), jax.ShapeDtypeStruct((1000, 6), np.float32)


def compute_log_prob(cov, x):
    return gj.Gaussian(0 * x, cov).log_prob(x)


def lower_for(platform, function, *specs):
    with record_kernels() as selected:
        text = jax.jit(lambda *args: function(*args)).trace(*specs).lower(lowering_platforms=(platform,)).as_text()
    return {kernel for backend, _, kernel in selected if backend != "reference"}, text


@pytest.mark.parametrize("function", [compute_log_prob, jax.vmap(compute_log_prob)], ids=["batch axis", "vmap"])
def test_platform_selects_the_back_end(function):
    assert "cholesky_per_thread" not in lower_for("cpu", function, *SPECS)[0]
    assert {"cholesky_per_thread", "mahalanobis_per_thread"} <= lower_for("cuda", function, *SPECS)[0]
    for platform in ("tpu", "rocm"):
        selected, text = lower_for(platform, function, *SPECS)
        assert not selected and "optimization_barrier" not in text


def test_demo_conditionals_use_the_cuda_kernels():
    def condition(x):
        prior = gj.NormalInverseWishart(x.mean(0), 0.01, 6.0, np.eye(4))
        return prior.posterior(x).sample(jax.random.key(0), (100_000,)).condition([0, 1], x[0, :2])

    assert {"solve_per_thread", "matvec_unrolled"} <= lower_for("cuda", condition, np.ones((178, 4)))[0]


def test_gpu_programs_have_no_cpu_barrier_and_ignore_the_core_count(monkeypatch):
    def summarize(x):
        fit = gj.fit_mixture(jax.random.key(0), x, 3, gj.Diagonal, num_starts=1)
        return gj.Moments.from_data(x), fit, fit.model.log_prob(x), fit.model.sample(jax.random.key(0), (5001,))

    texts = []
    for thread_count in (2, 7):
        jax.clear_caches()
        monkeypatch.setattr(tuning, "THREAD_COUNT", thread_count)
        texts.append(lower_for("cuda", summarize, jax.ShapeDtypeStruct((100_003, 3), np.float32))[1])
    assert texts[0] == texts[1] and "optimization_barrier" not in texts[0]


def test_use_backend_is_part_of_the_jit_cache_key(rng):
    cov, x, function = covariance(rng, 6, (70,)), rng.standard_normal((70, 6)), jax.jit(compute_log_prob)
    expected = map_and_stack(reference.log_prob, 0 * x, cov, x)
    assert_close(function(cov, x), expected)
    with gj.use_backend("reference"), record_kernels() as selected:
        assert_close(function(cov, x), expected)
    assert {backend for backend, _, _ in selected} == {"reference"}
    with pytest.raises(ValueError, match="reference.*'fast'"):
        gj.use_backend("fast")


def test_output_independent_of_mapped_operands_stays_unbatched(rng):
    design = rng.standard_normal((5, 2))
    for size in (1, 3):
        solve = jax.vmap(lambda y: linalg.solve_weighted_ridge(design, np.ones(5), y), out_axes=(None, 0))
        assert_close(solve(np.ones((size, 5)))[0], np.linalg.cholesky(np.eye(2) + design.T @ design))


def test_operations_run_with_jit_disabled():
    with jax.disable_jit():
        assert_close(linalg.cholesky(np.array([[4.0, 2], [2, 2]])), [[2, 0], [1, 1]])
