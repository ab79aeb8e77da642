"""Operations on a batch of Gaussians, each with a covariance of its own."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

import gaussjax as gj
from benchmarks import headline, peers, textbook
from benchmarks.harness import KEY, Case, has_same_stddev, make_covariance, rng, sample_normal
from benchmarks.headline import get_moments
from gaussjax.covariance import compute_cholesky

ODD, EVEN = slice(1, None, 2), slice(0, None, 2)


def get_batch_size(d):
    return max(min(2_000_000 // d**2, 1_000_000) - 1, 1)


def make_no_arguments(n, d):
    return ()


def make_points(n, d):
    return (sample_normal(n, d),)


def make_gaussians(n, d):
    return sample_normal(n, d), make_covariance(n, d=d)


def make_masked_points(n, d):
    return sample_normal(n, d), rng.random((n, d)) > 0.3


def make_matrices(n, d):
    return (sample_normal(n, max(d // 2, 1), d),)


def make_sensors(n, d):
    return *make_matrices(n, d), make_covariance(n, d=max(d // 2, 1))


def make_observations(n, d):
    return *make_sensors(n, d), sample_normal(n, max(d // 2, 1))


def get_factored(g):
    return g.mean, g.scale_tril


def get_coefficients(f):
    return f.matrix, f.offset, compute_cholesky(f.noise)


def compare_with_textbook(
    make_arguments, ours, formula, build_others=lambda *a: a, times_construction=False, **options
):
    """Against a formula under `vmap`. Our models are built first, unless the formula too factors the whole matrix."""

    def build_models(mean, cov, *others):
        return gj.Gaussian(mean, cov), *build_others(*others)

    def build(n, d):
        args, baselines = (*make_gaussians(n, d), *make_arguments(n, d)), {"textbook": jax.vmap(formula)}
        if times_construction:
            return Case(args, lambda *a: ours(*build_models(*a)), baselines, axes=0, **options)
        return Case(args, ours, baselines, axes=0, build_models=build_models, **options)

    return build


def build_sensor_and_others(matrix, noise, *others):
    return build_sensor(matrix, noise), *others


def build_second_gaussian(mean, cov):
    return (gj.Gaussian(mean, cov),)


def compare_with_libraries(make_arguments, ours, baseline, **options):
    def build(n, d):
        baselines = {name: lambda m, c, *a, make=make: baseline(make(m, c), *a) for name, make in peers.DENSE.items()}
        return Case(
            (*make_gaussians(n, d), *make_arguments(n, d)),
            lambda m, c, *a: ours(gj.Gaussian(m, c), *a),
            baselines,
            **options,
        )

    return build


def compare_from_cholesky(make_arguments, ours, formula):
    """For operations cheaper than the factorisation: both implementations start from a constructed Gaussian."""

    def build(n, d):
        baselines = {"textbook": jax.vmap(lambda g, *a: formula(g.mean, g.cov.lower, *a))}
        return Case((gj.Gaussian(*make_gaussians(n, d)), *make_arguments(n, d)), ours, baselines, axes=0)

    return build


def make_kl_divergence(n, d):
    def ours(a, b, c, e):
        return gj.kl_divergence(gj.Gaussian(a, b), gj.Gaussian(c, e))

    baselines = {
        name: lambda a, b, c, e, make=make, kl=peers.KL[name]: kl(make(a, b), make(c, e))
        for name, make in peers.DENSE.items()
    }
    return Case((*make_gaussians(n, d), *make_gaussians(n, d)), ours, baselines, axes=0)


def make_cholesky_log_prob(n, d):
    def ours(mean, lower, x):
        return gj.Gaussian(mean, gj.Dense.from_cholesky(lower)).log_prob(x)

    args = sample_normal(n, d), np.linalg.cholesky(make_covariance(n, d=d)), sample_normal(n, d)
    return Case(args, ours, peers.make_log_probs(peers.TRIANGULAR), axes=0)


def make_from_natural(n, d):
    baselines = {"textbook": jax.vmap(lambda shift, precision: textbook.solve(precision, shift))}
    return Case(make_gaussians(n, d), lambda *natural: gj.Gaussian.from_natural(*natural).mean, baselines, axes=0)


def make_network_head(n, d):
    def formula(vector, x):
        strict_lower = jnp.zeros((d, d)).at[np.tril_indices(d, -1)].set(vector[2 * d :])
        lower = strict_lower + jnp.diag(jnp.exp(vector[d : 2 * d]))
        return next(iter(peers.TRIANGULAR.values()))(vector[:d], lower).log_prob(x)

    head = gj.parameterize(gj.Gaussian(jnp.zeros(d), jnp.eye(d)))
    args = sample_normal(n, head.size) / (2 * d), sample_normal(n, d)
    return Case(args, lambda vector, x: head(vector).log_prob(x), {"textbook": jax.vmap(formula)}, axes=0)


def make_collapse(n, d, k=3):
    n = -(-n // k)
    return Case(
        (rng.uniform(1, 2, (n, k)), sample_normal(n, k, d), make_covariance(n, k, d=d)),
        lambda w, m, c: get_factored(gj.Mixture(w, gj.Gaussian(m, c)).collapse()),
        {"textbook": jax.vmap(lambda *args: textbook.factor_covariance(*textbook.collapse(*args)))},
        axes=0,
    )


def compare_on_mixture(make_arguments, ours, formula):
    """The whole batch is one mixture's components."""
    build = compare_with_textbook(
        make_arguments, lambda g, *a: ours(gj.Mixture(jnp.ones(g.batch_shape), g), *a), formula
    )
    return lambda n, d: dataclasses.replace(build(n, d), axes=None)


def make_mixture_affine(n, d):
    def ours(means, covs, matrix):
        return get_factored(gj.Mixture(jnp.ones(n), gj.Gaussian(means, covs)).affine(matrix).components)

    formula = jax.vmap(lambda m, c, a: textbook.factor_covariance(a @ m, a @ c @ a.T), (0, 0, None))
    return Case((*make_gaussians(n, d), sample_normal(d // 2, d)), ours, {"textbook": formula})


def make_ellipse(n, d, count=32):
    def formula(mean, cov):
        angle = jnp.linspace(0, 2 * np.pi, count)
        circle = jnp.sqrt(-2 * jnp.log(0.1)) * jnp.stack([jnp.cos(angle), jnp.sin(angle)], -1)
        return mean + circle @ jnp.linalg.cholesky(cov).T

    return (
        compare_with_textbook(make_no_arguments, lambda g: g.ellipse(0.9, count), formula)(-(-n // count), 2)
        if d == 2
        else None
    )


def make_merge(n, d):
    def formula(a, b):
        return textbook.collapse(*jax.tree.leaves(jax.tree.map(lambda *leaves: jnp.stack(leaves), a, b)))

    def ours(a, b):
        merged = a.merge(b)
        return merged.mean, merged.covariance

    args = [gj.Moments(rng.uniform(1, 9, n), *make_gaussians(n, d)) for _ in range(2)]
    return Case(args, ours, {"textbook": jax.vmap(formula)}, axes=0)


def build_sensor(matrix, noise):
    return gj.LinearGaussian(matrix, None, noise)


def factor_conditional(gain, offset, cov):
    return gain, *textbook.factor_covariance(offset, cov)


# Timed at every size.
CORE = {
    "log_prob, a covariance per row": functools.partial(headline.make_per_row, wrap=lambda f: f),
    "gradient, a covariance per row": functools.partial(headline.make_per_row_gradient, wrap=lambda f: f),
    "kl_divergence": make_kl_divergence,
    "condition on odd coordinates": compare_with_textbook(
        lambda n, d: make_points(n, d // 2),
        lambda g, v: get_factored(g.condition(ODD, v)),
        lambda m, c, v: textbook.factor_covariance(*textbook.condition(m, c, v, ODD, EVEN)),
    ),
    "posterior": compare_with_textbook(
        make_observations,
        lambda g, sensor, y: get_factored(sensor.posterior(g, y)),
        lambda *args: textbook.factor_covariance(*textbook.posterior(*args)),
        build_sensor_and_others,
    ),
}

OTHERS = {
    "log_prob from Cholesky factors": make_cholesky_log_prob,
    "entropy": compare_with_libraries(make_no_arguments, lambda g: g.entropy(), lambda p: p.entropy(), axes=0),
    "sample": compare_with_libraries(make_no_arguments, lambda g: g.sample(KEY), peers.sample, agree=has_same_stddev),
    "whiten": compare_with_textbook(make_points, lambda g, x: g.whiten(x), textbook.whiten, times_construction=True),
    "mahalanobis": compare_with_textbook(
        make_points,
        lambda g, x: g.mahalanobis(x),
        lambda *args: jnp.linalg.norm(textbook.whiten(*args)),
        times_construction=True,
    ),
    "unwhiten": compare_from_cholesky(make_points, lambda g, z: g.unwhiten(z), lambda m, lower, z: m + lower @ z),
    "variance": compare_from_cholesky(make_no_arguments, lambda g: g.variance, lambda m, lower: jnp.sum(lower**2, -1)),
    "covariance_matrix": compare_from_cholesky(
        make_no_arguments, lambda g: g.covariance_matrix, lambda m, lower: lower @ lower.T
    ),
    "correlation_matrix": compare_from_cholesky(
        make_no_arguments, lambda g: g.correlation_matrix, lambda m, lower: textbook.unit_diagonal(lower @ lower.T)
    ),
    "precision_matrix": compare_with_textbook(
        make_no_arguments, lambda g: g.precision_matrix, lambda m, c: textbook.inverse(c), times_construction=True
    ),
    "partial_correlation_matrix": compare_with_textbook(
        make_no_arguments,
        lambda g: g.partial_correlation_matrix,
        lambda m, c: 2 * jnp.eye(len(m)) - textbook.unit_diagonal(textbook.inverse(c)),
        times_construction=True,
    ),
    "from_natural": make_from_natural,
    "parameterize, then log_prob": make_network_head,
    "masked log_prob": compare_with_textbook(
        make_masked_points, lambda g, x, mask: g.log_prob(x, mask), textbook.masked_log_prob
    ),
    "condition_masked": compare_with_textbook(
        make_masked_points, lambda g, x, mask: get_moments(g.condition_masked(x, mask)), textbook.condition_masked
    ),
    "conditional": compare_with_textbook(
        make_no_arguments,
        lambda g: get_coefficients(g.conditional(ODD)),
        lambda m, c: factor_conditional(*textbook.conditional(m, c, ODD, EVEN)),
    ),
    "marginal": compare_with_textbook(
        make_no_arguments,
        lambda g: get_factored(g.marginal(ODD)),
        lambda m, c: textbook.factor_covariance(m[ODD], c[ODD, ODD]),
    ),
    "affine": compare_with_textbook(
        make_matrices,
        lambda g, a: get_factored(g.affine(a)),
        lambda m, c, a: textbook.factor_covariance(a @ m, a @ c @ a.T),
    ),
    "predict": compare_with_textbook(
        make_sensors,
        lambda g, sensor: get_factored(sensor.predict(g)),
        lambda m, c, a, r: textbook.factor_covariance(a @ m, a @ c @ a.T + r),
        build_sensor_and_others,
    ),
    "joint": compare_with_textbook(
        make_sensors,
        lambda g, sensor: get_factored(sensor.joint(g)),
        lambda *args: textbook.factor_covariance(*textbook.joint(*args)),
        build_sensor_and_others,
    ),
    "log_evidence": compare_with_textbook(
        make_observations,
        lambda g, sensor, y: sensor.log_evidence(g, y),
        textbook.log_evidence,
        build_sensor_and_others,
    ),
    "reverse": compare_with_textbook(
        make_sensors,
        lambda g, sensor: get_coefficients(sensor.reverse(g)),
        lambda *a: factor_conditional(*textbook.reverse(*a)),
        build_sensor_and_others,
    ),
    "product": compare_with_textbook(
        make_gaussians,
        lambda g, other: get_factored(gj.product(g, other)[0]),
        lambda m, c, y, r: textbook.factor_covariance(*textbook.posterior(m, c, jnp.eye(len(m)), r, y)),
        build_second_gaussian,
    ),
    "add_independent": compare_with_textbook(
        make_gaussians,
        lambda g, other: get_factored(gj.add_independent(g, other)),
        lambda m, c, a, b: textbook.factor_covariance(m + a, c + b),
        build_second_gaussian,
    ),
    "wasserstein": compare_with_textbook(
        make_gaussians, lambda g, other: gj.wasserstein(g, other), textbook.wasserstein, build_second_gaussian
    ),
    "principal_axes": compare_with_textbook(
        make_no_arguments,
        lambda g: g.principal_axes(),
        lambda m, c: jnp.linalg.eigh(c),
        agree=lambda ours, baseline: np.allclose(ours[0], baseline[0][:, ::-1], 1e-3),
    ),
    "Mixture collapse": make_collapse,
    "Mixture marginal": compare_on_mixture(
        make_no_arguments,
        lambda mix: get_factored(mix.marginal(ODD).components),
        lambda m, c: textbook.factor_covariance(m[ODD], c[ODD, ODD]),
    ),
    "Mixture affine": make_mixture_affine,
    "StudentT condition": compare_with_textbook(
        lambda n, d: make_points(n, d // 2),
        lambda g, v: (lambda t: (t.loc, compute_cholesky(t.scale)))(gj.StudentT(5, g.mean, g.cov).condition(ODD, v)),
        lambda m, c, v: textbook.factor_covariance(*textbook.student_condition(5, m, c, v, ODD, EVEN)),
    ),
    "NormalInverseWishart predictive": compare_with_textbook(
        make_points,
        lambda g, x: gj.NormalInverseWishart(g.mean, 1, g.dim + 3, g.cov).predictive().log_prob(x),
        lambda m, c, x: peers.STUDENT["NumPyro"](4.0, m, c / 2).log_prob(x),
        times_construction=True,
    ),
    "ellipse": make_ellipse,
    "Moments merge": make_merge,
    "NormalInverseWishart log_prob": compare_with_textbook(
        make_no_arguments,
        lambda g: gj.NormalInverseWishart(jnp.zeros(g.dim), 1, g.dim + 3, jnp.eye(g.dim)).log_prob(g),
        lambda m, c: textbook.wishart_log_prob(len(m) + 3, m, c),
        times_construction=True,
    ),
}
