"""One model of each structure and kind, on many rows."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import multivariate_normal
from scipy import stats

import gaussjax as gj
from benchmarks import headline, peers, textbook
from benchmarks.batches import make_gaussians, make_masked_points
from benchmarks.harness import KEY, Case, disable_outer_jit, has_same_stddev, make_covariance, rng, sample_normal

K = 7  # components


def get_row_count(d):
    return min(3_000_000 // d, 1_000_000) - 1


def get_last_argument_axes(args):
    return (None,) * (len(args) - 1) + (0,)


def make_variances(d):
    return (1 + sample_normal(d) ** 2,)


def make_loadings(d):
    return sample_normal(d, min(3, d - 1)), *make_variances(d)


def make_matrix(d):
    return (make_covariance(d=d),)


def compare_log_prob(structure, constructors, parameters):
    def build(n, d):
        def ours(mean, *args):
            return gj.Gaussian(mean, structure(*args[:-1])).log_prob(args[-1])

        args = sample_normal(d), *parameters(d), sample_normal(n, d)
        return Case(args, ours, peers.make_log_probs(constructors), axes=get_last_argument_axes(args))

    return build


def make_isotropic(n, d):
    baselines = {
        name: lambda m, v, x, make=make: make(m, jnp.full(d, v)).log_prob(x) for name, make in peers.DIAGONAL.items()
    }
    args = sample_normal(d), np.array(2.0), sample_normal(n, d)
    return Case(
        args,
        lambda m, v, x: gj.Gaussian(m, gj.Isotropic(v, d)).log_prob(x),
        baselines,
        axes=get_last_argument_axes(args),
    )


def compare_sample(make_ours, constructors, parameters):
    def build(n, d):
        baselines = {
            name: lambda *args, make=make: peers.sample(make(*args), (n,)) for name, make in constructors.items()
        }
        return Case(parameters(d), lambda *args: make_ours(*args).sample(KEY, (n,)), baselines, agree=has_same_stddev)

    return build


def compare_gaussian_sample(structure, constructors, parameters):
    return compare_sample(
        lambda mean, *args: gj.Gaussian(mean, structure(*args)),
        constructors,
        lambda d: (sample_normal(d), *parameters(d)),
    )


def make_diagonal_kl(n, d):
    """The regulariser of a variational autoencoder."""

    def ours(mean, variance):
        prior = gj.Gaussian(jnp.zeros(d), gj.Isotropic(1, d))
        return gj.kl_divergence(gj.Gaussian(mean, gj.Diagonal(variance)), prior)

    baselines = {
        name: lambda m, v, make=make, kl=peers.KL[name]: kl(make(m, v), make(jnp.zeros(d), jnp.ones(d)))
        for name, make in peers.DIAGONAL.items()
    }
    return Case((sample_normal(n, d), 1 + sample_normal(n, d) ** 2), ours, baselines, axes=0)


def make_singular(n, d):
    """SciPy gets float64 inputs, which its rank rule needs."""
    root = sample_normal(d, (d + 1) // 2)
    cov, x = root @ root.T, sample_normal(n, root.shape[1]) @ root.T
    return Case(
        (cov, x),
        lambda c, x: gj.Gaussian(jnp.zeros(len(c)), gj.Semidefinite(c)).log_prob(x),
        {"SciPy": disable_outer_jit(lambda *_: stats.multivariate_normal.logpdf(x, None, cov, allow_singular=True))},
        axes=(None, 0),
    )


def make_several_gaussians(n, d):
    args = *make_gaussians(K, d), sample_normal(-(-n // K), 1, d)
    return Case(args, headline.compute_log_prob, peers.DENSE_LOG_PROB, axes=get_last_argument_axes(args))


def compare_with_textbook(ours, formula, width=lambda d: d):
    def build(n, d):
        args = sample_normal(d), make_covariance(d=d), sample_normal(n, width(d))
        baselines = {"textbook": jax.vmap(formula, get_last_argument_axes(args))}
        return Case(args, lambda m, c, x: ours(gj.Gaussian(m, c), x), baselines, axes=get_last_argument_axes(args))

    return build


def make_project(n, d):
    def agree(ours, baseline):
        return np.allclose(ours.var(0), baseline.var(0)[::-1], 1e-2)

    baselines = {"textbook": lambda m, c, x: (x - m) @ jnp.linalg.eigh(c)[1]}
    args = sample_normal(d), make_covariance(d=d), sample_normal(n, d)
    return Case(
        args, lambda m, c, x: gj.Gaussian(m, c).project(x), baselines, agree=agree, axes=get_last_argument_axes(args)
    )


def make_factor_scores(n, d):
    def ours(mean, factor, noise, x):
        return gj.factor_scores(gj.Gaussian(mean, gj.LowRank(factor, noise)), x).mean

    args = sample_normal(d), *make_loadings(d), sample_normal(n, d)
    return Case(args, ours, {"textbook": textbook.factor_scores}, axes=get_last_argument_axes(args))


def make_mixture_parameters(d):
    return np.full(K, 1 / K), *make_gaussians(K, d)


def build_mixture(weights, means, covs):
    return gj.Mixture(weights, gj.Gaussian(means, covs))


def compare_on_mixture(method, baselines):
    def build(n, d):
        args = *make_mixture_parameters(d), sample_normal(-(-n // K), d)
        return Case(
            args, lambda w, m, c, x: method(build_mixture(w, m, c), x), baselines, axes=get_last_argument_axes(args)
        )

    return build


def compute_responsibilities(weights, means, covs, x):
    return jax.nn.softmax(jnp.log(weights) + multivariate_normal.logpdf(x[:, None], means, covs))


def make_mixture_regression(n, d):
    def ours(weights, means, covs, x):
        return build_mixture(weights, means, covs).condition(range(d - 1), x).mean

    def with_gmr(weights, means, covs, x):
        from gmr import GMM

        return GMM(K, weights, means, covs).predict(np.arange(d - 1), x)

    args = *make_mixture_parameters(d), sample_normal(-(-n // 300), d - 1) / 2
    in_float64 = disable_outer_jit(lambda *_: with_gmr(*args))  # its densities underflow in float32
    return Case(args, ours, {"gmr": in_float64}, axes=get_last_argument_axes(args))


def make_mixture_impute(n, d):
    args, axes = (*make_mixture_parameters(d), *make_masked_points(-(-n // (3 * K * d)), d)), (None, None, None, 0, 0)
    baselines = {"textbook": jax.vmap(textbook.mixture_impute, axes)}
    return Case(args, lambda w, m, c, x, mask: build_mixture(w, m, c).impute(x, mask), baselines, axes=axes)


def make_mixture_cdf(n, d):
    def with_scipy(weights, means, covs, x):
        return weights @ [
            stats.multivariate_normal.cdf(x, *component, abseps=1e-4, rng=0)
            for component in zip(means, covs, strict=True)
        ]

    args, baselines = (
        (*make_mixture_parameters(d), np.full(d, 1.5 + d / 10)),
        {"SciPy": disable_outer_jit(with_scipy, numpy=True)},
    )
    return Case(args, lambda w, m, c, x: build_mixture(w, m, c).cdf(x), baselines, tolerance=1e-4) if d <= 20 else None


def make_bic(n, d):
    penalty = np.log(n) * d * (d + 3) / 2
    baselines = {name: lambda *a, f=f: penalty - 2 * f(*a).sum() for name, f in peers.DENSE_LOG_PROB.items()}
    return Case(
        (sample_normal(d), make_covariance(d=d), sample_normal(n, d)),
        lambda m, c, x: gj.bic(gj.Gaussian(m, c), x),
        baselines,
    )


def make_student_parameters(d):
    return np.array(9.0), sample_normal(d), make_covariance(d=d)


def make_student(n, d):
    args = *make_student_parameters(d), sample_normal(n, d)
    return Case(
        args,
        lambda *a: gj.StudentT(*a[:-1]).log_prob(a[-1]),
        peers.make_log_probs(peers.STUDENT),
        axes=get_last_argument_axes(args),
    )


def make_wishart_sample(n, d):
    count = -(-n // (10 * d))

    def with_scipy(scale):
        return stats.invwishart.rvs(d + 30, scale, size=count, random_state=0)

    def ours(scale):
        return gj.NormalInverseWishart(jnp.zeros(d), 1, d + 30, scale).sample(KEY, (count,)).covariance_matrix

    return Case(make_matrix(d), ours, {"SciPy": disable_outer_jit(with_scipy, numpy=True)}, agree=has_same_stddev)


def compare_with_chi(method, with_scipy, values):
    def build(n, d):
        def ours(value):
            return method(gj.Gaussian(jnp.zeros(d), gj.Isotropic(1, d)), value)

        args = (values(rng.uniform(0.001, 0.999, -(-n // 100)), d),)
        return Case(args, ours, {"SciPy": disable_outer_jit(lambda value: with_scipy(value, d), numpy=True)}, axes=0)

    return build


CORE = {"log_prob, one Gaussian": headline.make_one_gaussian}

OTHERS = {
    "log_prob, n points against 7 Gaussians": make_several_gaussians,
    "Diagonal log_prob": compare_log_prob(gj.Diagonal, peers.DIAGONAL, make_variances),
    "Isotropic log_prob": make_isotropic,
    "Precision log_prob": compare_log_prob(gj.Precision, peers.PRECISION, make_matrix),
    "LowRank log_prob": compare_log_prob(gj.LowRank, peers.LOW_RANK, make_loadings),
    "Semidefinite log_prob": make_singular,
    "Diagonal kl_divergence": make_diagonal_kl,
    "sample, one Gaussian": compare_gaussian_sample(gj.Dense, peers.DENSE, make_matrix),
    "Diagonal sample": compare_gaussian_sample(gj.Diagonal, peers.DIAGONAL, make_variances),
    "LowRank sample": compare_gaussian_sample(gj.LowRank, peers.LOW_RANK, make_loadings),
    "whiten, one Gaussian": compare_with_textbook(lambda g, x: g.whiten(x), textbook.whiten),
    "condition, one Gaussian": compare_with_textbook(
        lambda g, v: g.condition(range(g.dim // 2), v).mean,
        lambda m, c, v: textbook.condition(m, c, v, slice(len(v)), slice(len(v), None))[0],
        lambda d: d // 2,
    ),
    "project": make_project,
    "bic": make_bic,
    "factor_scores": make_factor_scores,
    "Mixture log_prob": compare_on_mixture(gj.Mixture.log_prob, peers.make_log_probs(peers.MIXTURE)),
    "Mixture responsibilities": compare_on_mixture(
        gj.Mixture.responsibilities, {"jax.scipy": compute_responsibilities}
    ),
    "Mixture condition": make_mixture_regression,
    "Mixture impute": make_mixture_impute,
    "Mixture cdf": make_mixture_cdf,
    "Mixture sample": lambda n, d: compare_sample(build_mixture, peers.MIXTURE, make_mixture_parameters)(-(-n // K), d),
    "StudentT log_prob": make_student,
    "StudentT sample": compare_sample(gj.StudentT, peers.STUDENT, make_student_parameters),
    "NormalInverseWishart sample": make_wishart_sample,
    "mass_outside": compare_with_chi(gj.Gaussian.mass_outside, stats.chi.sf, stats.chi.ppf),
    "radius_containing": compare_with_chi(gj.Gaussian.radius_containing, stats.chi.ppf, lambda p, d: p),
}
