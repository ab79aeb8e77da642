"""The GPU cases. Each is built for a small batch, which is repeated to make an input that fills the device."""

import dataclasses
import functools

import jax
import numpy as np

import gaussjax as gj
from benchmarks import headline, peers, state_space, textbook
from benchmarks.harness import KEY, Benchmark, Case, has_same_stddev, make_covariance, rng, sample_normal

SMALL_BATCH_SIZE = 256
LARGE_INPUT_BYTES = 2**28
DIMS = (4, 8, 16, 32)


def make_gaussians(n, d):
    return sample_normal(n, d), make_covariance(n, d=d)


def build_gaussian(mean, cov, *others):
    return gj.Gaussian(mean, cov), *others


def build_prior_and_sensor(mean, cov, matrix, noise, *others):
    return gj.Gaussian(mean, cov), gj.LinearGaussian(matrix, None, noise), *others


def make_factored_baseline(formula):
    """The textbook's result is factored too, so that it is ready for `log_prob` and `sample` as ours is."""
    return {"textbook": jax.vmap(lambda *args: textbook.factor_covariance(*formula(*args)))}


def get_factored(g):
    return g.mean, g.scale_tril


def make_log_prob(n, d):
    return headline.make_per_row(n, d, lambda function: function)


def make_gradient(n, d):
    return dataclasses.replace(headline.make_per_row_gradient(n, d, lambda function: function), axes=0)


def make_kl_divergence(n, d):
    baselines = {
        name: lambda *args, name=name, make=make: peers.KL[name](make(*args[:2]), make(*args[2:]))
        for name, make in peers.DENSE.items()
    }
    args = *make_gaussians(n, d), *make_gaussians(n, d)
    return Case(args, lambda *a: gj.kl_divergence(gj.Gaussian(*a[:2]), gj.Gaussian(*a[2:])), baselines, axes=0)


def make_sample(n, d):
    baselines = {name: lambda *args, make=make: peers.sample(make(*args)) for name, make in peers.DENSE.items()}
    return Case(
        make_gaussians(n, d), lambda *args: gj.Gaussian(*args).sample(KEY), baselines, agree=has_same_stddev, axes=0
    )


def make_condition(n, d, given=None, rest=None):
    given, rest = given or slice(d // 2), rest or slice(d // 2, d)
    baselines = make_factored_baseline(functools.partial(textbook.condition, given=given, rest=rest))
    args = *make_gaussians(n, d), sample_normal(n, d // 2)
    return Case(args, lambda g, v: get_factored(g.condition(given, v)), baselines, axes=0, build_models=build_gaussian)


def make_impute(n, d):
    args = *make_gaussians(n, d), sample_normal(n, d), rng.random((n, d)) > 0.3
    return Case(args, gj.Gaussian.impute, {"textbook": jax.vmap(textbook.impute)}, axes=0, build_models=build_gaussian)


def make_posterior(n, d):
    return Case(
        (*make_gaussians(n, d), sample_normal(n, d // 2, d), make_covariance(n, d=d // 2), sample_normal(n, d // 2)),
        lambda prior, sensor, y: get_factored(sensor.posterior(prior, y)),
        make_factored_baseline(textbook.posterior),
        axes=0,
        build_models=build_prior_and_sensor,
    )


def make_predict(n, d):
    return Case(
        (*make_gaussians(n, d), sample_normal(n, d, d), make_covariance(n, d=d)),
        lambda prior, transition: get_factored(transition.predict(prior)),
        make_factored_baseline(lambda mean, cov, matrix, noise: (matrix @ mean, matrix @ cov @ matrix.T + noise)),
        axes=0,
        build_models=build_prior_and_sensor,
    )


def make_moments(n, d):
    def summarize(x):
        moments = gj.Moments.from_data(x)
        return moments.mean, moments.covariance

    return Case((sample_normal(n, d),), summarize, {"textbook": textbook.moments}, axes=0)


CASES = {
    "log_prob": make_log_prob,
    "gradient of log_prob": make_gradient,
    "kl_divergence": make_kl_divergence,
    "sample": make_sample,
    "condition": make_condition,
    "condition, scattered": functools.partial(make_condition, given=slice(1, None, 2), rest=slice(0, None, 2)),
    "impute": make_impute,
    "posterior": make_posterior,
    "predict": make_predict,
    "log_prob, one Gaussian": headline.make_one_gaussian,
    "Moments": make_moments,
}


def get_large_shapes(case):
    """The arguments' shapes when the batch is repeated to `LARGE_INPUT_BYTES` of float32."""
    axes = case.axes if isinstance(case.axes, tuple) else (case.axes,) * len(case.args)
    repeats = LARGE_INPUT_BYTES // sum(4 * arg.size for arg, axis in zip(case.args, axes, strict=True) if axis == 0)
    return [
        a.shape if axis is None else (repeats * len(a), *a.shape[1:]) for a, axis in zip(case.args, axes, strict=True)
    ]


def make_large(make_case, d):
    case = make_case(SMALL_BATCH_SIZE, d)
    args = (arg.astype(jax.dtypes.canonicalize_dtype(arg.dtype)) for arg in case.args)
    return dataclasses.replace(case, args=tuple(map(np.resize, args, get_large_shapes(case))))


def list_benchmarks(dims=None):
    for operation, make_case in CASES.items():
        for d in dims or DIMS:
            target = 0 if "scattered" in operation else 10 if d <= 8 else 2
            yield Benchmark(
                operation, f"256 MB, d={d}", functools.partial(make_large, make_case, d), target, headline=True
            )
            small = functools.partial(make_case, SMALL_BATCH_SIZE, d)
            yield Benchmark(operation, f"n={SMALL_BATCH_SIZE}, d={d}", small, min(target, 2), headline=True)
    yield from state_space.list_benchmarks(is_gpu=True)
