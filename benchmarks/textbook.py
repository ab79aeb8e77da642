"""The usual Cholesky formulas for one Gaussian, as the baseline where no library has the operation."""

import jax
import jax.numpy as jnp
import optax
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.special import multigammaln
from jax.scipy.stats import multivariate_normal


def solve(cov, x):
    return cho_solve((jnp.linalg.cholesky(cov), True), x)


def inverse(cov):
    return solve(cov, jnp.eye(len(cov)))


def log_det(cov):
    return 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(cov))).sum()


def whiten(mean, cov, x):
    return solve_triangular(jnp.linalg.cholesky(cov), x - mean, lower=True)


def unit_diagonal(matrix):
    scale = jnp.sqrt(jnp.diag(matrix))
    return matrix / scale / scale[:, None]


def factor_covariance(mean, cov):
    """The mean and Cholesky factor, which a gaussjax result also holds."""
    return mean, jnp.linalg.cholesky(cov)


def conditional(mean, cov, given, rest):
    cross = cov[given][:, rest]
    gain = solve(cov[given][:, given], cross).T
    return gain, mean[rest] - gain @ mean[given], cov[rest][:, rest] - gain @ cross


def reverse(mean, cov, matrix, noise):
    gain = solve(matrix @ cov @ matrix.T + noise, matrix @ cov).T
    return gain, mean - gain @ (matrix @ mean), cov - gain @ matrix @ cov


def joint(mean, cov, matrix, noise):
    cross = matrix @ cov
    return jnp.concatenate([mean, matrix @ mean]), jnp.block([[cov, cross.T], [cross, cross @ matrix.T + noise]])


def log_evidence(mean, cov, matrix, noise, y):
    return multivariate_normal.logpdf(y, matrix @ mean, matrix @ cov @ matrix.T + noise)


def collapse(weights, means, covs):
    mean = weights @ means / weights.sum()
    conditional_cov = covs + (means - mean)[:, None] * (means - mean)[..., None]
    return mean, jnp.tensordot(weights, conditional_cov, 1) / weights.sum()


def factor_scores(mean, factor, noise, x):
    cov = inverse(jnp.eye(factor.shape[1]) + factor.T @ (factor / noise[:, None]))
    return (x - mean) @ (factor / noise[:, None] @ cov)


def wishart_posterior(mean_count, dof, scale, x):
    """For a prior mean of zero."""
    (mean, cov), n = moments(x), len(x)
    total = mean_count + n
    return n * mean / total, total, dof + n, scale + n * cov + mean_count * n / total * jnp.outer(mean, mean)


def wishart_evidence(mean_count, dof, scale, x):
    (n, d), (_, total, new_dof, new_scale) = x.shape, wishart_posterior(mean_count, dof, scale, x)
    log_det_terms = dof * log_det(scale) - new_dof * log_det(new_scale) + d * jnp.log(mean_count / total / jnp.pi)
    return multigammaln(new_dof / 2, d) - multigammaln(dof / 2, d) + (log_det_terms - (n - 1) * d * jnp.log(jnp.pi)) / 2


def wishart_log_prob(dof, mean, cov):
    """For a prior mean of zero with `mean_count` 1, and the identity as its scale."""
    d, lower = len(mean), jnp.linalg.cholesky(cov)
    quadratic_term = jnp.sum(solve_triangular(lower, jnp.column_stack([mean, jnp.eye(d)]), lower=True) ** 2)
    log_normalizer = 2 * (dof + d + 2) * jnp.log(jnp.diag(lower)).sum() + d * (dof * jnp.log(2) + jnp.log(2 * jnp.pi))
    return -(quadratic_term + log_normalizer) / 2 - multigammaln(dof / 2, d)


def minimize_loss(loss, d, optimizer, steps):
    """`loss(mean, lower)` after `steps` optimizer steps from the standard normal."""

    def compute_loss(params):
        mean, log_scale, strict_lower = params
        return loss(mean, jnp.tril(strict_lower, -1) + jnp.diag(jnp.exp(log_scale)))

    def step(carry, _):
        updates, state = optimizer.update(jax.grad(compute_loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    start = jnp.zeros(d), jnp.zeros(d), jnp.zeros((d, d))
    return compute_loss(jax.lax.scan(step, (start, optimizer.init(start)), length=steps)[0][0])


def laplace(log_density, start, steps):
    """Newton's method, with no line search."""

    def step(_, x):
        return x + solve(-jax.hessian(log_density)(x), jax.grad(log_density)(x))

    mode = jax.lax.fori_loop(0, steps, step, start)
    return mode, inverse(-jax.hessian(log_density)(mode))


def condition(mean, cov, values, given, rest):
    cross = cov[given][:, rest]
    gain = cho_solve((jnp.linalg.cholesky(cov[given][:, given]), True), cross).T
    return mean[rest] + gain @ (values - mean[given]), cov[rest][:, rest] - gain @ cross


def student_condition(dof, loc, scale, values, given, rest):
    squared_distance = jnp.sum(whiten(loc[given], scale[given, given], values) ** 2)
    loc, scale = condition(loc, scale, values, given, rest)
    return loc, scale * (dof + squared_distance) / (dof + len(values))


def masked_log_joint(weights, means, covs, x, mask):
    return jnp.log(weights) + jax.vmap(masked_log_prob, (0, 0, None, None))(means, covs, x, mask)


def mixture_impute(weights, means, covs, x, mask):
    imputed = jax.vmap(impute, (0, 0, None, None))(means, covs, x, mask)
    return jax.nn.softmax(masked_log_joint(weights, means, covs, x, mask)) @ imputed


def masked_factor(cov, mask):
    return jnp.linalg.cholesky(jnp.where(mask & mask[:, None], cov, jnp.eye(len(mask))))


def impute(mean, cov, x, mask):
    weights = cho_solve((masked_factor(cov, mask), True), jnp.where(mask, x - mean, 0))
    return jnp.where(mask, x, mean + cov @ weights)


def masked_log_prob(mean, cov, x, mask):
    lower = masked_factor(cov, mask)
    z = solve_triangular(lower, jnp.where(mask, x - mean, 0), lower=True)
    return -0.5 * (z @ z + mask.sum() * jnp.log(2 * jnp.pi)) - jnp.log(jnp.diag(lower)).sum()


def condition_masked(mean, cov, x, mask):
    lower = masked_factor(cov, mask)
    gain = solve_triangular(lower, mask[:, None] * cov, lower=True).T
    return mean + gain @ solve_triangular(lower, jnp.where(mask, x - mean, 0), lower=True), cov - gain @ gain.T


def posterior(mean, cov, matrix, noise, y):
    innovation = matrix @ cov @ matrix.T + noise
    gain = cho_solve((jnp.linalg.cholesky(innovation), True), matrix @ cov).T
    return mean + gain @ (y - matrix @ mean), cov - gain @ matrix @ cov


def regression(variance, matrix, noise_variance, y):
    precision = matrix.T @ matrix / noise_variance + jnp.eye(matrix.shape[1]) / variance
    factor = jnp.linalg.cholesky(precision), True
    return cho_solve(factor, matrix.T @ y / noise_variance), cho_solve(factor, jnp.eye(len(precision)))


def wasserstein(mean_p, cov_p, mean_q, cov_q):
    lower = jnp.linalg.cholesky(cov_p)
    overlap = jnp.sqrt(jnp.linalg.eigvalsh(lower.T @ cov_q @ lower)).sum()
    return jnp.sqrt(jnp.sum((mean_p - mean_q) ** 2) + jnp.trace(cov_p + cov_q) - 2 * overlap)


def moments(x):
    mean = x.mean(0)
    return mean, (x - mean).T @ (x - mean) / len(x)


def missing_data_em(x, mask, steps):
    def step(state, _):
        imputed, conditional_cov = jax.vmap(condition_masked, (None, None, 0, 0))(*state, x, mask)
        mean, cov = moments(imputed)
        return (mean, cov + conditional_cov.mean(0)), None

    start = jnp.mean(x, 0, where=mask), jnp.diag(jnp.var(x, 0, where=mask))
    return jax.lax.scan(step, start, length=steps)[0]


def missing_data_mixture_em(start, x, mask, steps):
    def component(mean, cov, responsibilities):
        return collapse(responsibilities, *jax.vmap(condition_masked, (None, None, 0, 0))(mean, cov, x, mask))

    def step(state, _):
        responsibilities = jax.nn.softmax(jax.vmap(masked_log_joint, (None, None, None, 0, 0))(*state, x, mask))
        return (responsibilities.mean(0), *jax.vmap(component)(*state[1:], responsibilities.T)), None

    return jax.lax.scan(step, start, length=steps)[0]


def missing_data_factor_em(x, mask, rank, steps):
    """Each column is regressed on the factors and a constant, over the rows where it is observed."""

    def step(_, state):
        factor, mean, noise = state
        weighted = mask[..., None] * (factor / noise[:, None])
        conditional_cov = jax.vmap(inverse)(jnp.eye(rank) + factor.T @ weighted)
        scores = jnp.einsum("nij,nj->ni", conditional_cov, jnp.einsum("nd,ndj->nj", observed - mean, weighted))
        scores = jnp.pad(scores, ((0, 0), (0, 1)), constant_values=1)
        second_moment = jnp.pad(conditional_cov, ((0, 0), (0, 1), (0, 1))) + scores[..., None] * scores[:, None]
        cross = observed.T @ scores
        coefficients = jax.vmap(solve)(jnp.tensordot(mask.T.astype(x.dtype), second_moment, 1), cross)
        noise = (jnp.sum(observed**2, 0) - jnp.sum(coefficients * cross, 1)) / mask.sum(0)
        return coefficients[:, :rank], coefficients[:, rank], noise

    observed = jnp.where(mask, x, 0)
    values, axes = jnp.linalg.eigh(moments(observed)[1] / mask.mean() ** 2)
    start = axes[:, -rank:] * jnp.sqrt(values[-rank:]), jnp.mean(x, 0, where=mask), jnp.var(x, 0, where=mask) / 2
    factor, mean, noise = jax.lax.fori_loop(0, steps, step, start)
    return mean, factor @ factor.T + jnp.diag(noise)
