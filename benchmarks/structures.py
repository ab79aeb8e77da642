"""A batch of structured models, as a network's last layer gives: every row has parameters of its own."""

import functools

import jax
import jax.numpy as jnp

import gaussjax as gj
from benchmarks import batches, peers, textbook
from benchmarks.batches import EVEN, ODD
from benchmarks.harness import KEY, Case, has_same_stddev, make_covariance, rng, sample_normal

K = 5  # components


def make_diagonals(*shape):
    return sample_normal(*shape), 1 + sample_normal(*shape) ** 2


def make_low_ranks(n, d):
    mean, noise = make_diagonals(n, d)
    return mean, sample_normal(n, d, min(3, d - 1)), noise


def build_diagonal(mean, variance):
    return gj.Gaussian(mean, gj.Diagonal(variance))


def build_low_rank(mean, factor, noise):
    return gj.Gaussian(mean, gj.LowRank(factor, noise))


def build_precision(mean, matrix):
    return gj.Gaussian(mean, gj.Precision(matrix))


def build_diagonal_mixture(weights, means, variances):
    return gj.Mixture(weights, build_diagonal(means, variances))


def make_diagonal_mixtures(*batch, d):
    return rng.dirichlet([3] * K, batch), *make_diagonals(*batch, K, d)


def compare_log_prob(ours, constructors, parameters, row_divisor=lambda d: 1, axes=0):
    """`row_divisor` divides the row count where each has several times d parameters."""

    def build(n, d):
        n = -(-n // row_divisor(d))
        args = *parameters(n, d), sample_normal(n, d)
        return Case(args, lambda *a: ours(*a[:-1]).log_prob(a[-1]), peers.make_log_probs(constructors), axes=axes)

    return build


def compare_method(ours, constructors, parameters, method, peer_method=None, row_divisor=1, **options):
    def build(n, d):
        baselines = {
            name: lambda *a, make=make: (peer_method or method)(make(*a)) for name, make in constructors.items()
        }
        return Case(parameters(-(-n // row_divisor), d), lambda *a: method(ours(*a)), baselines, **options)

    return build


def compare_with_formula(parameters, ours, formula, row_divisor=lambda d: 1):
    return lambda n, d: Case(parameters(-(-n // row_divisor(d)), d), ours, {"textbook": jax.vmap(formula)}, axes=0)


def make_diagonal_pairs(n, d):
    return *make_diagonals(n, d), *make_diagonals(n, d)


def make_diagonal_product(n, d):
    return Case(
        make_diagonal_pairs(-(-n // 2), d),
        lambda p, q: get_mean_and_variance(gj.product(p, q)[0]),
        {"textbook": lambda a, b, c, e: ((a * e + c * b) / (b + e), b * e / (b + e))},
        axes=0,
        build_models=lambda a, b, c, e: (build_diagonal(a, b), build_diagonal(c, e)),
    )


def apply_to_pair(function):
    return lambda a, b, c, e: function(build_diagonal(a, b), build_diagonal(c, e))


def compute_entropy(distribution):
    return distribution.entropy()


def draw_sample(distribution):
    return distribution.sample(KEY)


def make_mixture_variance(n, d):
    """From logits, since the libraries differ on the gradient of weights that leave the simplex."""

    def variance(make, logits, *components):
        value = make(jax.nn.softmax(logits), *components).variance
        return value() if callable(value) else value

    baselines = {name: functools.partial(variance, make) for name, make in peers.DIAGONAL_MIXTURE.items()}
    return Case(
        make_diagonal_mixtures(-(-n // K), d=d), functools.partial(variance, build_diagonal_mixture), baselines, axes=0
    )


def get_mean_and_variance(g):
    return g.mean, g.variance


def make_pair_kl(n, d):
    baselines = {
        name: lambda a, b, c, e, make=make, kl=peers.KL[name]: kl(make(a, b), make(c, e))
        for name, make in peers.DIAGONAL.items()
    }
    return Case(make_diagonal_pairs(-(-n // 2), d), apply_to_pair(gj.kl_divergence), baselines, axes=0)


def make_isotropic_log_prob(n, d):
    baselines = {
        name: lambda m, v, x, make=make: make(m, jnp.broadcast_to(v[:, None], m.shape)).log_prob(x)
        for name, make in peers.DIAGONAL.items()
    }
    args = sample_normal(n, d), 1 + sample_normal(n) ** 2, sample_normal(n, d)
    return Case(args, lambda m, v, x: gj.Gaussian(m, gj.Isotropic(v, d)).log_prob(x), baselines, axes=0)


def make_shared_covariance(n, d):
    args = sample_normal(n, d), make_covariance(d=d), sample_normal(n, d)
    return Case(
        args, lambda m, c, x: gj.Gaussian(m, c).log_prob(x), peers.make_log_probs(peers.DENSE), axes=(0, None, 0)
    )


def compute_masked_log_prob(mean, variance, x, mask):
    return jnp.sum(jax.scipy.stats.norm.logpdf(jnp.where(mask, x, 0), mean, jnp.sqrt(variance)), where=mask)


def condition_low_rank(mean, factor, noise, values):
    loadings = factor[ODD] / noise[ODD, None]
    latent_cov = textbook.inverse(jnp.eye(factor.shape[1]) + factor[ODD].T @ loadings)
    shift = factor[EVEN] @ (latent_cov @ (loadings.T @ (values - mean[ODD])))
    return mean[EVEN] + shift, noise[EVEN] + jnp.sum(factor[EVEN] @ latent_cov * factor[EVEN], -1)


def condition_precision(mean, matrix, values):
    return mean[EVEN] - textbook.solve(matrix[EVEN, EVEN], matrix[EVEN, ODD] @ (values - mean[ODD]))


OTHERS = {
    "a Diagonal per row: log_prob": compare_log_prob(build_diagonal, peers.DIAGONAL, make_diagonals),
    "a Diagonal per row: masked log_prob": compare_with_formula(
        lambda n, d: (*make_diagonals(n, d), *batches.make_masked_points(n, d)),
        lambda m, v, x, mask: build_diagonal(m, v).log_prob(x, mask),
        compute_masked_log_prob,
    ),
    "a Diagonal per row: entropy": compare_method(
        build_diagonal, peers.DIAGONAL, make_diagonals, compute_entropy, axes=0
    ),
    "a Diagonal per row: sample": compare_method(
        build_diagonal, peers.DIAGONAL, make_diagonals, draw_sample, peers.sample, agree=has_same_stddev
    ),
    "a Diagonal per row: kl_divergence": make_pair_kl,
    "a Diagonal per row: product": make_diagonal_product,
    "a Diagonal per row: wasserstein": compare_with_formula(
        make_diagonal_pairs,
        apply_to_pair(gj.wasserstein),
        lambda a, b, c, e: jnp.sqrt(jnp.sum((a - c) ** 2 + (jnp.sqrt(b) - jnp.sqrt(e)) ** 2)),
        lambda d: 2,
    ),
    "an Isotropic per row: log_prob": make_isotropic_log_prob,
    "a mean per row: log_prob": make_shared_covariance,
    "a LowRank per row: log_prob": compare_log_prob(build_low_rank, peers.LOW_RANK, make_low_ranks, lambda d: 5),
    "a LowRank per row: entropy": compare_method(
        build_low_rank, peers.LOW_RANK, make_low_ranks, compute_entropy, row_divisor=5, axes=0
    ),
    "a LowRank per row: sample": compare_method(
        build_low_rank, peers.LOW_RANK, make_low_ranks, draw_sample, peers.sample, 5, agree=has_same_stddev
    ),
    "a LowRank per row: condition": compare_with_formula(
        lambda n, d: (*make_low_ranks(n, d), sample_normal(n, d // 2)),
        lambda m, w, v, values: get_mean_and_variance(build_low_rank(m, w, v).condition(ODD, values)),
        condition_low_rank,
        lambda d: 5,
    ),
    "a LowRank per row: to_dense": compare_with_formula(
        make_low_ranks,
        lambda *args: build_low_rank(*args).to_dense().scale_tril,
        lambda m, w, v: jnp.linalg.cholesky(w @ w.T + jnp.diag(v)),
        lambda d: 2 * d,
    ),
    "a Precision per row: log_prob": compare_log_prob(
        build_precision, peers.PRECISION, batches.make_gaussians, lambda d: 2 * d
    ),
    "a Precision per row: condition": compare_with_formula(
        lambda n, d: (*batches.make_gaussians(n, d), sample_normal(n, d // 2)),
        lambda m, p, values: build_precision(m, p).condition(ODD, values).mean,
        condition_precision,
        lambda d: 2 * d,
    ),
    "a Mixture per row: log_prob": compare_log_prob(
        build_diagonal_mixture, peers.DIAGONAL_MIXTURE, lambda n, d: make_diagonal_mixtures(n, d=d), lambda d: K
    ),
    "a Mixture per row: variance": make_mixture_variance,
    "a Mixture per row: sample": compare_method(
        build_diagonal_mixture,
        peers.DIAGONAL_MIXTURE,
        lambda n, d: make_diagonal_mixtures(n, d=d),
        draw_sample,
        peers.sample,
        K,
        agree=has_same_stddev,
    ),
    "Diagonal Mixture log_prob": compare_log_prob(
        build_diagonal_mixture,
        peers.DIAGONAL_MIXTURE,
        lambda n, d: make_diagonal_mixtures(d=d),
        lambda d: K,
        (None, None, None, 0),
    ),
}
