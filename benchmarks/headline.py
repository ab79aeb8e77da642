"""The headline benchmark cases, each with its target speedup."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gaussjax as gj
from benchmarks import peers, state_space, textbook
from benchmarks.harness import Benchmark, Case, disable_outer_jit, make_covariance, rng, sample_normal


def compute_log_prob(mean, cov, x):
    return gj.Gaussian(mean, cov).log_prob(x)


def get_moments(g):
    return g.mean, g.covariance_matrix


def make_one_gaussian(n, d):
    return Case(
        (sample_normal(d), make_covariance(d=d), sample_normal(n, d)),
        compute_log_prob,
        peers.DENSE_LOG_PROB,
        axes=(None, None, 0),
    )


def make_per_row(n, d, wrap):
    return Case(
        (sample_normal(n, d), make_covariance(n, d=d), sample_normal(n, d)),
        wrap(compute_log_prob),
        peers.DENSE_LOG_PROB,
        axes=0,
    )


def differentiate_sum(function):
    def gradient(mean, cov, x):
        d_mean, d_cov = jax.grad(lambda m, c: function(m, c, x).sum(), (0, 1))(mean, cov)
        return d_mean, d_cov

    return gradient


def has_same_gradient(ours, baseline):
    """Peers that read one triangle put the whole gradient there."""
    symmetric = (baseline[1] + baseline[1].mT) / 2
    return all(
        np.abs(a - b).max() <= 5e-3 * np.abs(b).max() for a, b in zip(ours, (baseline[0], symmetric), strict=True)
    )


def make_gradient_case(case, ours):
    baselines = {name: differentiate_sum(function) for name, function in peers.make_log_probs(peers.DENSE).items()}
    return Case(case.args, differentiate_sum(ours), baselines, agree=has_same_gradient)


def make_likelihood_gradient(n, d):
    return make_gradient_case(make_one_gaussian(n, d), lambda m, c, x: gj.Gaussian(m, c).log_likelihood(x))


def make_per_row_gradient(n, d, wrap):
    return make_gradient_case(make_per_row(n, d, wrap), wrap(compute_log_prob))


def make_condition(n, d, wrap):
    half = d // 2
    formula = functools.partial(textbook.condition, given=slice(half), rest=slice(half, d))
    return Case(
        (sample_normal(n, d), make_covariance(n, d=d), sample_normal(n, half)),
        wrap(lambda m, c, values: get_moments(gj.Gaussian(m, c).condition(range(half), values))),
        {"textbook": jax.vmap(formula)},
    )


def make_impute(n, d, wrap):
    def ours(mean, cov, x, mask):
        return wrap(gj.Gaussian(mean, cov).impute)(x, mask)

    args = sample_normal(d), make_covariance(d=d), sample_normal(n, d), rng.random((n, d)) > 0.3
    return Case(args, ours, {"textbook": jax.vmap(textbook.impute, (None, None, 0, 0))})


def make_low_rank(n, d, rank):
    return Case(
        (sample_normal(d), sample_normal(d, rank), 1 + sample_normal(d) ** 2, sample_normal(n, d)),
        lambda m, w, v, x: gj.Gaussian(m, gj.LowRank(w, v)).log_prob(x),
        peers.make_log_probs(peers.LOW_RANK),
    )


def make_adam_fit(n, d):
    adam = optax.adam(0.03)

    def ours(x):
        return gj.fit(gj.Gaussian(jnp.zeros(d), jnp.eye(d)), x, adam, max_steps=200, tol=0).log_likelihood / n

    def with_distrax(x):
        return -textbook.minimize_loss(
            lambda *parameters: -peers.TRIANGULAR["distrax"](*parameters).log_prob(x).mean(), d, adam, 200
        )

    x = sample_normal(n, d) @ np.linalg.cholesky(make_covariance(d=d)).T + sample_normal(d) / 2
    return Case((x,), ours, {"distrax + optax": with_distrax})


def make_mixture_em(n, d, k, steps=10):
    centers = 2 * sample_normal(k, d)
    x = centers[rng.integers(k, size=n)] + sample_normal(n, d)
    weights, covs = np.full(k, 1 / k), np.tile(2 * np.eye(d), (k, 1, 1))

    def ours(x, means):
        init = gj.Mixture(weights, gj.Gaussian(means, covs))
        return gj.fit_mixture(jax.random.key(0), x, k, init=init, max_steps=steps, tol=0).model.components.mean

    def with_sklearn(x, means):
        from sklearn.mixture import GaussianMixture

        start = {"weights_init": weights, "means_init": means, "precisions_init": np.linalg.inv(covs)}
        return GaussianMixture(k, tol=0, max_iter=steps, **start).fit(x).means_

    def with_gmmx(x, means):
        import gmmx

        init = gmmx.GaussianMixtureModelJax.from_squeezed(means, jnp.asarray(covs), jnp.asarray(weights))
        result = gmmx.EMFitter(max_iter=steps, tol=0).fit(x, init)
        assert result.n_iter == steps
        return result.gmm.means_numpy

    baselines = {"scikit-learn": disable_outer_jit(with_sklearn, numpy=True)}
    if peers.is_installed("gmmx") and not jax.config.jax_enable_x64:
        baselines["gmmx"] = disable_outer_jit(with_gmmx)
    return Case((x, centers + sample_normal(k, d) / 2), ours, baselines, tolerance=5e-3)


def make_factor_analysis(n, d, rank):
    def with_sklearn(x):
        from sklearn.decomposition import FactorAnalysis

        return FactorAnalysis(rank).fit(x).loglike_[-1] / n

    return Case(
        (sample_normal(n, rank) @ sample_normal(rank, d) + sample_normal(n, d) * rng.uniform(0.5, 2, d),),
        lambda x: gj.fit_factor_analysis(x, rank).log_likelihood / n,
        {"scikit-learn": disable_outer_jit(with_sklearn, numpy=True)},
        agree=lambda ours, baseline: abs(ours - baseline) < 1e-5 * abs(baseline),
    )


def make_fit_missing(n, d, steps=20):
    """The textbook's unaccelerated EM gets the steps that it needs to agree to three digits."""
    x = sample_normal(n, d) @ np.linalg.cholesky(make_covariance(d=d)).T
    return Case(
        (x, rng.random((n, d)) > 0.3),
        lambda x, mask: get_moments(gj.fit_missing(x, mask).model),
        {"textbook EM": lambda x, mask: textbook.missing_data_em(x, mask, steps)},
        tolerance=1e-4,
    )


def make_kronecker(rows, columns, noise):
    def ours(left, right, x):
        return gj.Gaussian(jnp.zeros_like(x), gj.Kronecker(left, right, noise)).log_prob(x)

    def with_dense(left, right, x):
        return compute_log_prob(jnp.zeros_like(x), jnp.kron(left, right) + noise * jnp.eye(len(x)), x)

    def with_numpyro(left, right, x):
        from numpyro.distributions import MatrixNormal

        points = x.reshape(rows, columns)
        factors = jnp.linalg.cholesky(left), jnp.linalg.cholesky(right)
        return MatrixNormal(jnp.zeros_like(points), *factors, validate_args=False).log_prob(points)

    args = make_covariance(d=rows), make_covariance(d=columns), sample_normal(rows * columns)
    return Case(args, ours, {"gj.Dense": with_dense} if noise else {"NumPyro": with_numpyro})


def make_mcd(n, d):
    def with_sklearn(x):
        from sklearn.covariance import MinCovDet

        estimator = MinCovDet(random_state=0).fit(x)
        return estimator.location_, estimator.covariance_

    x = sample_normal(n, d) + 5 * (np.arange(n) < n // 5)[:, None]
    baselines = {"scikit-learn": disable_outer_jit(with_sklearn, numpy=True)}
    return Case((x,), lambda x: get_moments(gj.mcd(jax.random.key(0), x)), baselines, tolerance=5e-3)


def make_block_diagonal(blocks, d):
    return Case(
        (sample_normal(blocks, d), make_covariance(blocks, d=d), sample_normal(blocks, d)),
        lambda mean, cov, x: compute_log_prob(mean.ravel(), gj.BlockDiagonal(cov), x.ravel()),
        {"NumPyro": lambda *args: peers.DENSE_LOG_PROB["NumPyro"](*args).sum()},
    )


def make_cdf(d, points, lower=None):
    """With these points and SciPy's `abseps`, both are within about 1e-5 of the exact value."""
    from scipy.stats import multivariate_normal

    def with_scipy(cov, x):
        return multivariate_normal.cdf(x, np.zeros(d), cov, abseps=1e-4, lower_limit=lower, rng=0)

    def ours(cov, x):
        g = gj.Gaussian(jnp.zeros(d), cov)
        return g.cdf(x, points) if lower is None else g.box_probability(lower, x, points)

    return Case(
        (make_covariance(d=d), 1.5 + d / 10 + sample_normal(d) / 2),
        ours,
        {"SciPy": disable_outer_jit(with_scipy, numpy=True)},
        agree=lambda ours, baseline: abs(ours - baseline) < 3e-5,
    )


def list_benchmarks():
    warnings.filterwarnings("ignore", "Best performing initialization did not converge")

    def make_benchmark(operation, target_speedup, build, **sizes):
        label = ", ".join(f"{name}={size}" for name, size in sizes.items() if name != "wrap" and size)
        return Benchmark(operation, label, functools.partial(build, **sizes), target_speedup, headline=True)

    def make_batched_and_vmapped(operation, target_speedup, build, **sizes):
        yield make_benchmark(operation, target_speedup, build, wrap=lambda f: f, **sizes)
        yield make_benchmark(f"{operation} (vmap)", target_speedup, build, wrap=jax.vmap, **sizes)

    for n, d, target_speedup in [(10**6, 3, 10), (10**6, 8, 10), (10**5, 64, 2.5), (10**4, 512, 1.8)]:
        yield make_benchmark("log_prob, one Gaussian", target_speedup, make_one_gaussian, n=n, d=d)
    for n, d, target_speedup in [(10**5, 3, 30), (10**5, 4, 30), (10**5, 8, 12), (20_000, 16, 2)]:
        yield from make_batched_and_vmapped("log_prob, a covariance per row", target_speedup, make_per_row, n=n, d=d)
    for n, d in [(10**6, 8), (10**5, 64)]:
        yield make_benchmark("gradient of log_likelihood", 2.5, make_likelihood_gradient, n=n, d=d)
    for n, d, target_speedup in [(10**5, 3, 10), (10**5, 8, 4), (20_000, 16, 2)]:
        yield from make_batched_and_vmapped(
            "gradient, a covariance per row", target_speedup, make_per_row_gradient, n=n, d=d
        )
    for n, d, target_speedup in [(10**5, 4, 15), (10**5, 8, 4), (20_000, 16, 1.5)]:
        yield from make_batched_and_vmapped("condition, a covariance per row", target_speedup, make_condition, n=n, d=d)
    for n, d, target_speedup in [(10**5, 8, 5), (20_000, 16, 2)]:
        yield from make_batched_and_vmapped("impute, a mask per row", target_speedup, make_impute, n=n, d=d)
    yield make_benchmark("LowRank log_prob", 8, make_low_rank, n=4096, d=2048, rank=16)
    yield make_benchmark("fit, 200 Adam steps", 100, make_adam_fit, n=10**5, d=16)
    for n, d, k, target_speedup in [(200_000, 2, 8, 2), (10**5, 16, 16, 4), (20_000, 64, 8, 2)]:
        yield make_benchmark("fit_mixture, 10 EM steps", target_speedup, make_mixture_em, n=n, d=d, k=k)
    yield make_benchmark("fit_factor_analysis", 10, make_factor_analysis, n=20_000, d=200, rank=10)
    yield make_benchmark("fit_missing, 30% missing", 0.9, make_fit_missing, n=10**5, d=20)
    yield make_benchmark("Kronecker log_prob", 1, make_kronecker, rows=500, columns=4, noise=None)
    yield make_benchmark("Kronecker log_prob", 4, make_kronecker, rows=500, columns=4, noise=0.5)
    yield make_benchmark("BlockDiagonal log_prob", 10, make_block_diagonal, blocks=10_000, d=4)
    yield make_benchmark("mcd", 10, make_mcd, n=10_000, d=10)
    yield from state_space.list_benchmarks()
    for d, points in [(3, 2**12), (10, 2**14), (20, 2**16)]:
        yield make_benchmark("cdf", 0.9, make_cdf, d=d, points=points)
    yield make_benchmark("box_probability", 0.9, functools.partial(make_cdf, lower=np.full(5, -1.0)), d=5, points=2**14)
