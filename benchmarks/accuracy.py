"""Float32 errors of gaussjax and its peers, against mpmath or float64 on the same float32 inputs."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from sklearn.covariance import EmpiricalCovariance

import gaussjax as gj
from benchmarks import peers, textbook
from benchmarks.harness import sample_normal

D, TRIAL_COUNT = 8, 200
INDEX_SPLIT = {"given": slice(1, None, 2), "rest": slice(0, None, 2)}
mpmath.mp.dps = 40


def to_float32(*arrays):
    return [np.asarray(a, np.float32) for a in arrays]


def to_float64(*arrays):
    return [np.asarray(a, np.float64) for a in arrays]


def make_problems(condition=10.0, offset=0.0, decades=0):
    """Means, Cholesky factors, and a point drawn from each."""
    rotation, scales = np.linalg.qr(sample_normal(TRIAL_COUNT, D, D))[0], np.logspace(-decades, decades, D)
    root = rotation * np.logspace(0, -np.log10(condition) / 2, D)
    lower = scales[:, None] * np.linalg.qr(root.mT)[1].mT
    lower *= np.sign(np.diagonal(lower, 0, 1, 2))[:, None]
    mean = offset * np.linalg.norm(lower, axis=-1)
    return mean, lower, mean + (lower @ sample_normal(TRIAL_COUNT, D, 1))[..., 0]


def evaluate_in_float64(function, *args):
    with jax.enable_x64(True):
        return to_float64(*jax.tree.leaves(jax.vmap(function)(*to_float64(*args))))


def compute_exact_log_prob(mean, lower, x):
    z = mpmath.lu_solve(mpmath.matrix(lower.tolist()), mpmath.matrix(x.tolist()) - mpmath.matrix(mean.tolist()))
    return float(
        -(mpmath.norm(z) ** 2 + D * mpmath.log(2 * mpmath.pi)) / 2 - sum(map(mpmath.log, np.diag(lower).tolist()))
    )


def compute_moment_error(actual, expected):
    """The largest error of the mean and covariance, in the true standard deviations."""
    (mean, cov), (true_mean, true_cov) = to_float64(*actual), expected
    stddev = np.sqrt(np.diagonal(true_cov, 0, -2, -1))
    return np.maximum(
        np.abs((mean - true_mean) / stddev).max(-1),
        np.abs((cov - true_cov) / stddev[..., None] / stddev[:, None]).max((1, 2)),
    )


def print_errors(operation, case, args, exact, error, **implementations):
    cells = []
    for name, function in implementations.items():
        errors = error(function(*args), exact)
        failure_rate = np.mean(~np.isfinite(errors))
        median = np.median(np.where(np.isfinite(errors), errors, np.inf))
        cells.append(
            (name, f"{median:.0e}".replace("e-0", "e-") + (f" ({failure_rate:.0%} NaN)" if failure_rate else ""))
        )
    print(
        f"| {operation} | {case} | {cells[0][1]} | {', '.join(f'{name} {cell}' for name, cell in cells[1:])} |",
        flush=True,
    )


def jit_and_vmap(**functions):
    return {name: jax.jit(jax.vmap(function)) for name, function in functions.items()}


def get_moments(g):
    return g.mean, g.covariance_matrix


def compute_absolute_error(actual, expected):
    return np.abs(np.asarray(actual, float) - expected)


def report_from_covariance(case, **options):
    mean, lower, x = make_problems(**options)
    args = to_float32(mean, lower @ lower.mT, x)
    densities = {"ours": lambda m, c, x: gj.Gaussian(m, c).log_prob(x), **peers.DENSE_LOG_PROB}
    (exact,) = evaluate_in_float64(peers.DENSE_LOG_PROB["jax.scipy"], *args)
    print_errors("density", case, args, exact, compute_absolute_error, **jit_and_vmap(**densities))

    def make_symmetric_gradient(function):
        def gradient(mean, cov, x):
            g, stddev = jax.grad(function, 1)(mean, cov, x), jnp.sqrt(jnp.diag(cov))
            return (g + g.T) / 2 * stddev * stddev[:, None]

        return gradient

    gradients = {name: make_symmetric_gradient(function) for name, function in densities.items()}
    (exact,) = evaluate_in_float64(gradients["jax.scipy"], *args)
    print_errors(
        "gradient",
        case,
        args,
        exact,
        lambda a, b: compute_absolute_error(a, b).max((1, 2)) / np.abs(b).max((1, 2)),
        **jit_and_vmap(**gradients),
    )

    conditions = jit_and_vmap(
        ours=lambda m, c, x: get_moments(gj.Gaussian(m, c).condition(INDEX_SPLIT["given"], x[1::2])),
        textbook=lambda m, c, x: textbook.condition(m, c, x[1::2], **INDEX_SPLIT),
    )
    print_errors(
        "condition",
        case,
        args,
        evaluate_in_float64(lambda m, c, x: textbook.condition(m, c, x[1::2], **INDEX_SPLIT), *args),
        compute_moment_error,
        **conditions,
    )

    # Half the coordinates are observed with 1e-3 of the prior's standard deviation as noise.
    def formula(m, c, x):
        return textbook.posterior(m, c, jnp.eye(D)[::2], 1e-6 * jnp.diag(jnp.diag(c)[::2]), x[::2])

    def ours(m, c, x):
        sensor = gj.LinearGaussian(jnp.eye(D)[::2], None, gj.Diagonal(1e-6 * jnp.diag(c)[::2]))
        return get_moments(sensor.posterior(gj.Gaussian(m, c), x[::2]))

    def compute_covariance_error(actual, expected):
        return compute_moment_error((expected[0], actual[1]), expected)

    print_errors(
        "posterior covariance",
        case,
        args,
        evaluate_in_float64(formula, *args),
        compute_covariance_error,
        **jit_and_vmap(ours=ours, textbook=formula),
    )

    def with_sklearn(rows):
        fits = [EmpiricalCovariance(store_precision=False).fit(sample) for sample in rows]
        return [f.location_ for f in fits], [f.covariance_ for f in fits]

    rows = to_float32(mean[:20, None] + sample_normal(20, 20_000, D) @ lower[:20].mT)
    fits = {"ours": jax.jit(lambda x: get_moments(gj.mle(x))), "scikit-learn": with_sklearn}
    print_errors("mle", case, rows, evaluate_in_float64(textbook.moments, *rows), compute_moment_error, **fits)


def report_from_cholesky(case, **options):
    ours = {"ours": lambda m, lower, x: gj.Gaussian(m, gj.Dense.from_cholesky(lower)).log_prob(x)}
    densities = ours | peers.make_log_probs(peers.TRIANGULAR)
    args = to_float32(*make_problems(**options))
    exact = np.array([compute_exact_log_prob(*sample) for sample in zip(*to_float64(*args), strict=True)])
    print_errors("density", case, args, exact, compute_absolute_error, **jit_and_vmap(**densities))


if __name__ == "__main__":
    print("| Operation | Input | gaussjax | Peers |\n|---|---|---|---|")
    report_from_covariance("condition 1e2", condition=1e2)
    report_from_covariance("condition 1e6", condition=1e6)
    report_from_covariance("offset 1e4 σ", offset=1e4)
    report_from_covariance("scales 1e-12 to 1e12", decades=12)
    report_from_cholesky("a factor of condition 1e12", condition=1e12)
