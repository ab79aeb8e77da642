"""The joint Gaussian of all states and observations, in float64 or in arbitrary precision."""

import mpmath
import numpy as np
from scipy import linalg


def build_joint(mean, cov, transition, drift, process, emission, offset, noise, step_count):
    """The means and covariance blocks of the stacked states and observations. Parameters may have a time axis."""
    d = len(mean)
    transition, process, emission, noise = (
        np.broadcast_to(m, (step_count, *m.shape[-2:])) for m in (transition, process, emission, noise)
    )
    drift, offset = (np.broadcast_to(v, (step_count, v.shape[-1])) for v in (drift, offset))
    system = np.eye(step_count * d)
    for t in range(step_count - 1):
        system[(t + 1) * d : (t + 2) * d, t * d : (t + 1) * d] = -transition[t]
    solution = linalg.solve_triangular(system, np.eye(len(system)), lower=True)
    x_mean = solution @ np.concatenate([mean, *drift[:-1]])
    x_cov, h = solution @ linalg.block_diag(cov, *process[:-1]) @ solution.T, linalg.block_diag(*emission)
    return x_mean, x_cov, h @ x_mean + offset.ravel(), x_cov @ h.T, h @ x_cov @ h.T + linalg.block_diag(*noise)


def condition_states(joint, y, mask):
    """The mean `(T, d)` and the covariance `(T d, T d)` of the states given y, and log p(y)."""
    x_mean, x_cov, y_mean, cross, y_cov = joint
    keep = mask.ravel()
    residual, y_cov, cross = (y.ravel() - y_mean)[keep], y_cov[np.ix_(keep, keep)], cross[:, keep]
    gain = np.linalg.solve(y_cov, cross.T).T
    log_density = -(residual @ np.linalg.solve(y_cov, residual) + np.linalg.slogdet(2 * np.pi * y_cov)[1]) / 2
    return (x_mean + gain @ residual).reshape(len(y), -1), x_cov - gain @ cross.T, log_density


def get_diagonal_blocks(cov, step_count):
    d = len(cov) // step_count
    return np.einsum("titj->tij", cov.reshape(step_count, d, step_count, d))


def smooth_exactly(mean, cov, transition, process, emission, noise, y):
    """Smoothed means and standard deviations, and log p(y), by Durbin and Koopman's recursions in 60 digits."""
    with mpmath.workdps(60):
        m, p, a, q, h, r = (
            mpmath.matrix(np.asarray(x, float).tolist()) for x in (mean, cov, transition, process, emission, noise)
        )
        history, log_density = [], 0
        for row in np.asarray(y, float):
            residual, innovation = mpmath.matrix(row.tolist()) - h * m, h * p * h.T + r
            precision = innovation**-1
            log_density -= (
                (residual.T * precision * residual)[0] + mpmath.log(mpmath.det(2 * mpmath.pi * innovation))
            ) / 2
            gain = a * p * h.T * precision
            history.append((m, p, h.T * precision, residual, a - gain * h))
            m, p = a * m + gain * residual, a * p * (a - gain * h).T + q
            p = (p + p.T) / 2
        score, information, means, variances = 0 * m, 0 * p, [], []
        for m, p, weight, residual, closed_loop in reversed(history):
            score = weight * residual + closed_loop.T * score
            information = weight * h + closed_loop.T * information * closed_loop
            smoothed = p - p * information * p
            means.append([float(value) for value in m + p * score])
            variances.append([float(abs(smoothed[i, i])) for i in range(len(m))])
        return np.array(means[::-1]), np.sqrt(variances[::-1]), float(log_density)
