"""Textbook formulas in float64 NumPy and SciPy, for one Gaussian at a time."""

import numpy as np
from scipy import linalg, stats


def log_prob(mean, cov, x, mask=None):
    observed = np.ones(len(mean), bool) if mask is None else np.asarray(mask)
    return (
        stats.multivariate_normal.logpdf(x[..., observed], mean[observed], cov[np.ix_(observed, observed)])
        if observed.any()
        else 0.0
    )


def condition(mean, cov, given, values):
    rest = np.setdiff1d(np.arange(len(mean)), given)
    gain = np.linalg.solve(cov[np.ix_(given, given)], cov[np.ix_(given, rest)]).T
    return mean[rest] + gain @ (values - mean[given]), cov[np.ix_(rest, rest)] - gain @ cov[np.ix_(given, rest)]


def condition_masked(mean, cov, x, mask):
    imputed, conditional_cov = np.array(x, float), np.zeros_like(cov)
    imputed[~mask], conditional_cov[np.ix_(~mask, ~mask)] = condition(mean, cov, np.flatnonzero(mask), x[mask])
    return imputed, conditional_cov


def joint(mean, cov, matrix, offset, noise):
    cross = matrix @ cov
    return np.concatenate([mean, matrix @ mean + offset]), np.block([[cov, cross.T], [cross, cross @ matrix.T + noise]])


def kl(mean_p, cov_p, mean_q, cov_q):
    ratio, difference = np.linalg.solve(cov_q, cov_p), mean_p - mean_q
    return (
        np.trace(ratio)
        - np.linalg.slogdet(ratio)[1]
        - len(difference)
        + difference @ np.linalg.solve(cov_q, difference)
    ) / 2


def wasserstein(mean_p, cov_p, mean_q, cov_q):
    root = linalg.sqrtm(cov_p)
    return np.sqrt(np.sum((mean_p - mean_q) ** 2) + np.trace(cov_p + cov_q - 2 * linalg.sqrtm(root @ cov_q @ root)))


def unit_diagonal(matrix):
    scale = np.sqrt(np.diag(matrix))
    return matrix / scale / scale[:, None]
