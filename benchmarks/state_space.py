"""Filters, smoothers and likelihood gradients, against dynamax."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import gaussjax as gj
from benchmarks import peers
from benchmarks.harness import Benchmark, Case, make_covariance, sample_normal


def make_arguments(models, steps, d):
    batch, outputs = (models,) if models else (), d // 2
    transition = 0.9 * np.linalg.qr(sample_normal(*batch, d, d))[0]
    emission, noise = sample_normal(*batch, outputs, d), make_covariance(*batch, d=outputs)
    return transition, make_covariance(*batch, d=d), emission, noise, sample_normal(*batch, steps, outputs)


def build_model(transition, process, emission, noise):
    d = transition.shape[-1]
    initial = gj.Gaussian(jnp.zeros(d), jnp.eye(d))
    return gj.StateSpaceModel(
        initial, gj.LinearGaussian(transition, None, process), gj.LinearGaussian(emission, None, noise)
    )


def run_dynamax(name, *args):
    from dynamax import linear_gaussian_ssm
    from dynamax.linear_gaussian_ssm.inference import make_lgssm_params

    d = args[0].shape[-1]
    return getattr(linear_gaussian_ssm, name)(make_lgssm_params(jnp.zeros(d), jnp.eye(d), *args[:-1]), args[-1])


def make_baselines(kind, select, models, include_parallel):
    def run(name, *args):
        return select(run_dynamax(name, *args))

    names = {"dynamax": f"lgssm_{kind}"} | ({"dynamax parallel": f"parallel_lgssm_{kind}"} if include_parallel else {})
    wrap = jax.vmap if models else lambda function: function
    return {label: wrap(functools.partial(run, name)) for label, name in names.items()}


def make_inference(method, models, steps, d, include_parallel=False):
    kind, prefix = {"filter": ("filter", "filtered"), "smooth": ("smoother", "smoothed")}[method]

    def infer(*args):
        states = getattr(build_model(*args[:-1]), method)(args[-1])
        return states.mean, states.covariance_matrix

    def select(result):
        return getattr(result, f"{prefix}_means"), getattr(result, f"{prefix}_covariances")

    return Case(make_arguments(models, steps, d), infer, make_baselines(kind, select, models, include_parallel))


def make_gradient(models, steps, d, include_parallel=False):
    def differentiate(log_likelihood):
        def compute_gradient(*args):
            gradients = jax.grad(lambda *args: log_likelihood(*args).sum(), range(4))(*args)
            return [g + g.mT if index % 2 else g for index, g in enumerate(gradients)]

        return compute_gradient

    baselines = make_baselines("filter", lambda result: result.marginal_loglik, models, include_parallel)
    return Case(
        make_arguments(models, steps, d),
        differentiate(lambda *args: build_model(*args[:-1]).log_likelihood(args[-1])),
        {name: differentiate(function) for name, function in baselines.items()},
    )


CASES = {
    "filter": functools.partial(make_inference, "filter"),
    "smooth": functools.partial(make_inference, "smooth"),
    "gradient of a series' likelihood": make_gradient,
}
# For each case: the number of models (0 for no batch), the steps, d and the target speedup.
INFERENCE_SIZES = [(0, 2**14, 4, 5), (0, 2**14, 12, 2), (4096, 200, 4, 4)]
CPU_SIZES = {
    "filter": [*INFERENCE_SIZES, (0, 1000, 32, 0.7), (0, 200, 128, 0.7)],
    "smooth": INFERENCE_SIZES,
    "gradient of a series' likelihood": [(0, 2**14, 4, 2)],
}
GPU_SIZES = [(0, 10**6, 4, 2), (4096, 200, 4, 10)]


def list_benchmarks(is_gpu=False):
    for operation, make_case in CASES.items() if peers.is_installed("dynamax") else ():
        for models, steps, d, target_speedup in GPU_SIZES if is_gpu else CPU_SIZES[operation]:
            size = f"models={models}, " * bool(models) + f"T={steps}, d={d}"
            yield Benchmark(
                operation, size, functools.partial(make_case, models, steps, d, is_gpu), target_speedup, headline=True
            )
