"""One model on data with missing values, with a mask per row."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.special import gammaln

import gaussjax as gj
from benchmarks import rows, textbook
from benchmarks.batches import build_sensor, get_factored, make_masked_points
from benchmarks.harness import KEY, Case, disable_outer_jit, is_close, make_covariance, rng, sample_normal
from benchmarks.headline import get_moments

K = 3  # components, in the fits
STEPS = 5


def compare_per_row(parameters, ours, formula, row_divisor=1):
    """`row_divisor` divides the row count where each is factored several times."""

    def build(n, d):
        model = parameters(d)
        axes = *[None] * len(model), 0, 0
        args = *model, *make_masked_points(-(-n // (row_divisor * d)), d)
        return Case(args, ours, {"textbook": jax.vmap(formula, axes)}, axes=axes)

    return build


def make_gaussian(d):
    return sample_normal(d), make_covariance(d=d)


def compute_low_rank_log_prob(mean, factor, noise, x, mask):
    weight, residual = mask / noise, jnp.where(mask, x - mean, 0)
    lower = jnp.linalg.cholesky(jnp.eye(factor.shape[1]) + factor.T @ (weight[:, None] * factor))
    explained = jax.scipy.linalg.solve_triangular(lower, factor.T @ (weight * residual), lower=True)
    log_normalizer = jnp.sum(mask * jnp.log(2 * jnp.pi * noise)) + 2 * jnp.log(jnp.diag(lower)).sum()
    return -(weight @ residual**2 - explained @ explained + log_normalizer) / 2


def compute_student_log_prob(dof, loc, scale, x, mask):
    lower, observed_count = textbook.masked_factor(scale, mask), mask.sum()
    z = jax.scipy.linalg.solve_triangular(lower, jnp.where(mask, x - loc, 0), lower=True)
    constant = gammaln((dof + observed_count) / 2) - gammaln(dof / 2) - observed_count / 2 * jnp.log(dof * jnp.pi)
    return constant - jnp.log(jnp.diag(lower)).sum() - (dof + observed_count) / 2 * jnp.log1p(z @ z / dof)


def compute_mixture_log_prob(weights, means, covs, x, mask):
    return jax.nn.logsumexp(textbook.masked_log_joint(weights / weights.sum(), means, covs, x, mask))


def compute_textbook_posterior(mean, cov, matrix, noise, y, mask):
    noise = jnp.where(mask & mask[:, None], noise, jnp.eye(len(y)))
    return textbook.factor_covariance(
        *textbook.posterior(mean, cov, mask[:, None] * matrix, noise, jnp.where(mask, y, 0))
    )


def compute_posterior(mean, cov, matrix, noise, y, mask):
    return get_factored(build_sensor(matrix, noise).posterior(gj.Gaussian(mean, cov), y, mask))


def add_random_mask(x):
    return x, rng.random(x.shape) > 0.3


def jit_in_every_mode(formula):
    """Always jitted, or an eager call would compile it each time; and with no gradient, as our fits have none."""
    return disable_outer_jit(jax.jit(formula))


def get_row_count(n, d):
    return max(n // (10 * d), 10 * d, 500)


def make_mixture_em(n, d):
    weights, covs = np.full(K, 1 / K), np.tile(2 * np.eye(d), (K, 1, 1))

    def ours(x, mask, means):
        init = gj.Mixture(weights, gj.Gaussian(means, covs))
        return gj.fit_mixture(KEY, x, K, init=init, mask=mask, max_steps=STEPS, tol=0).model.components.mean

    def formula(x, mask, means):
        return textbook.missing_data_mixture_em((jnp.asarray(weights), means, jnp.asarray(covs)), x, mask, STEPS)[1]

    centers = 2 * sample_normal(K, d)
    x = centers[np.arange(get_row_count(n, d)) % K] + sample_normal(get_row_count(n, d), d)
    return Case(
        (*add_random_mask(x), centers + sample_normal(K, d) / 2),
        ours,
        {"textbook EM": jit_in_every_mode(formula)},
        tolerance=5e-3,
    )


def make_factor_analysis(n, d, tolerance=1e-4):
    """The textbook's unaccelerated EM gets the steps that it needs to agree to three digits, within a tenth."""
    if d < 5:
        return None

    def ours(x, mask):
        return get_moments(gj.fit_factor_analysis(x, rank, mask=mask).model)

    rank = 1 if d < 10 else 3
    loadings = np.sign(sample_normal(rank, d)) * rng.uniform(0.7, 1.4, (rank, d))  # small loadings slow EM down
    args = add_random_mask(sample_normal(get_row_count(n, d), rank) @ loadings + sample_normal(get_row_count(n, d), d))
    formula, best = jax.jit(textbook.missing_data_factor_em, static_argnums=2), ours(*args)
    step_counts = np.unique(np.geomspace(1, 1000, 75).astype(int))
    steps = next(steps for steps in step_counts if is_close(best, formula(*args, rank, steps), 0.99 * tolerance))
    return Case(
        args, ours, {"textbook EM": jit_in_every_mode(lambda x, mask: formula(x, mask, rank, steps))}, tolerance
    )


def make_adam_fit(n, d):
    adam = optax.adam(0.01)

    def ours(x, mask):
        fit = gj.fit(gj.Gaussian(jnp.zeros(d), jnp.eye(d)), x, adam, mask=mask, max_steps=STEPS, tol=0)
        return fit.log_likelihood / x.size

    def formula(x, mask):
        def loss(mean, lower):
            return -jax.vmap(textbook.masked_log_prob, (None, None, 0, 0))(mean, lower @ lower.T, x, mask).sum()

        return -textbook.minimize_loss(loss, d, adam, STEPS) / x.size

    x = sample_normal(get_row_count(n, d), d) @ np.linalg.cholesky(make_covariance(d=d)).T
    return Case(add_random_mask(x), ours, {"textbook": jit_in_every_mode(formula)}, tolerance=1e-2)


OTHERS = {
    "missing values: log_prob": compare_per_row(
        make_gaussian, lambda m, c, *a: gj.Gaussian(m, c).log_prob(*a), textbook.masked_log_prob
    ),
    "missing values: LowRank log_prob": compare_per_row(
        lambda d: (sample_normal(d), *rows.make_loadings(d)),
        lambda m, w, v, *a: gj.Gaussian(m, gj.LowRank(w, v)).log_prob(*a),
        compute_low_rank_log_prob,
    ),
    "missing values: StudentT log_prob": compare_per_row(
        rows.make_student_parameters,
        lambda dof, m, c, *a: gj.StudentT(dof, m, c).log_prob(*a),
        compute_student_log_prob,
    ),
    "missing values: Mixture log_prob": compare_per_row(
        rows.make_mixture_parameters,
        lambda w, m, c, *a: rows.build_mixture(w, m, c).log_prob(*a),
        compute_mixture_log_prob,
        rows.K,
    ),
    "missing values: posterior": compare_per_row(
        lambda d: (*make_gaussian(d), sample_normal(d, d), make_covariance(d=d)),
        compute_posterior,
        compute_textbook_posterior,
        3,
    ),
    "missing values: fit": make_adam_fit,
    "missing values: fit_mixture": make_mixture_em,
    "missing values: fit_factor_analysis": make_factor_analysis,
}
