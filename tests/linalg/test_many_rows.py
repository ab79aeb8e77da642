"""The fused loops over rows, at row counts that are not a multiple of the thread count."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import gaussjax as gj
from gaussjax.linalg.backends.cpu import fusion, tuning
from tests.helpers import assert_close, covariance

ROW_COUNT = 4099


@pytest.fixture(autouse=True)
def use_six_threads(monkeypatch):
    monkeypatch.setattr(tuning, "THREAD_COUNT", 6)
    assert ROW_COUNT % fusion.get_thread_multiple() == 1


STRUCTURES = {
    "Dense": lambda cov: (gj.Dense(cov), cov),
    "Precision": lambda cov: (gj.Precision(np.linalg.inv(cov)), cov),
    "Diagonal": lambda cov: (gj.Diagonal(np.diag(cov)), np.diag(np.diag(cov))),
    "LowRank": lambda cov: (gj.LowRank(cov[:, :2], 0.5), cov[:, :2] @ cov[:2] + np.eye(len(cov)) / 2),
    "Semidefinite": lambda cov: (gj.Semidefinite(cov), cov),
}


@pytest.mark.parametrize(
    ("name", "d"),
    [*((name, 9) for name in STRUCTURES), ("Precision", 29), ("Diagonal", 40), ("Diagonal", 41), ("Dense", 257)],
)
@pytest.mark.sweep
def test_one_gaussian(name, d, rng):
    cov, matrix = STRUCTURES[name](covariance(rng, d))
    mean, x = rng.standard_normal(d), rng.standard_normal((ROW_COUNT, d))
    expected = stats.multivariate_normal.logpdf(x, mean, matrix)
    x[[0, -1], -1], expected[[0, -1]] = np.inf, np.nan  # in the evenly split rows, and in the remainder
    actual = jax.jit(jax.vmap(gj.Gaussian(mean, cov).log_prob))(x)
    assert np.array_equal(np.isnan(actual), np.isnan(expected))
    assert_close(actual[1:-1], expected[1:-1])


@pytest.mark.parametrize("d", [1, 3, 6])
def test_a_covariance_per_row(d, dtype, rng):
    cov, x = covariance(rng, d, (ROW_COUNT,)), rng.standard_normal((ROW_COUNT, d))

    def compute_results(cov, x):
        g = gj.Gaussian(jnp.zeros(d), cov)
        return g.log_prob(x), g.entropy()

    log_normalizer, distance = (
        np.linalg.slogdet(2 * np.pi * cov)[1],
        np.sum(x * np.linalg.solve(cov, x[..., None])[..., 0], -1),
    )
    assert_close(jax.jit(compute_results)(cov, x), (-(log_normalizer + distance) / 2, (log_normalizer + d) / 2))


@pytest.mark.parametrize("d", [3, 30])
def test_sample_axes_precede_batch_axes(d, rng):
    mean, cov, x = rng.standard_normal((3, d)), covariance(rng, d, (3,)), rng.standard_normal((201, 2, 1, d))
    expected = np.stack(
        [stats.multivariate_normal.logpdf(x[:, :, 0], *distribution) for distribution in zip(mean, cov, strict=True)],
        -1,
    )
    log_prob = gj.Gaussian(mean, cov).log_prob
    assert_close((log_prob(x), jax.vmap(log_prob)(x)), (expected, expected))


@pytest.mark.parametrize("d", [3, 15, 16, 41])
def test_a_diagonal_per_row(d, rng):
    (mean, other, x), variance = rng.standard_normal((3, ROW_COUNT, d)), rng.uniform(0.5, 2, (ROW_COUNT, d))
    is_stochastic = np.ones((ROW_COUNT, d), bool)
    variance[1:3, 0], is_stochastic[1:3, 0], x[1, 0], other[1, 0] = (
        0,
        False,
        mean[1, 0],
        mean[1, 0],
    )  # row 1 is in the support, and row 2 is not
    variance[-1, -1] = -1

    def compute_results(mean, variance, other, x):
        p, q = gj.Gaussian(mean, gj.Diagonal(variance)), gj.Gaussian(other, gj.Diagonal(4 * variance))
        return p.log_prob(x), p.entropy(), gj.kl_divergence(p, q), gj.wasserstein(p, q)

    actual = np.array(jax.jit(jax.vmap(compute_results) if d % 2 else compute_results)(mean, variance, other, x))
    assert np.isnan(actual[:, -1]).all()
    scale = np.sqrt(np.where(variance > 0, variance, 1))
    distribution, kl = stats.norm(mean, scale), np.log(2) - 3 / 8 + (mean - other) ** 2 / (8 * scale**2)
    expected = [
        np.sum(terms, -1, where=is_stochastic) for terms in (distribution.logpdf(x), distribution.entropy(), kl)
    ]
    expected[0][2], expected[2][2] = -np.inf, np.inf
    expected.append(np.sqrt(np.sum((mean - other) ** 2 + np.abs(variance), -1)))
    assert_close(tuple(actual[:, :-1]), tuple(terms[:-1] for terms in expected))


def test_a_weighted_likelihood_gradient_over_several_tiles(rng):
    n, d = 70_001, 3
    mean, cov, x, weights = rng.standard_normal(d), covariance(rng, d), rng.standard_normal((n, d)), rng.random((2, n))
    gradient = jax.grad(lambda m, c, x, w: gj.Gaussian(m, c).log_likelihood(x, weights=w).sum(), (0, 1, 2, 3))
    solved_residual, total_weights = (x - mean) @ np.linalg.inv(cov), weights.sum(0)
    d_cov = ((total_weights * solved_residual.T) @ solved_residual - total_weights.sum() * np.linalg.inv(cov)) / 2
    d_weights = np.tile(stats.multivariate_normal.logpdf(x, mean, cov), (2, 1))
    assert_close(
        jax.jit(gradient)(mean, cov, x, weights),
        (total_weights @ solved_residual, d_cov, -total_weights[:, None] * solved_residual, d_weights),
    )


@pytest.mark.parametrize("d", [4, 20])
def test_one_gaussian_given_many_values(d, rng):
    mean, cov, values = rng.standard_normal(d), covariance(rng, d), rng.standard_normal((ROW_COUNT, d // 2))
    expected = mean[::2] + (values - mean[1::2]) @ np.linalg.solve(cov[1::2, 1::2], cov[1::2, ::2])
    assert_close(gj.Gaussian(mean, cov).condition(range(1, d, 2), values).mean, expected)


def test_a_mixture_per_row(rng):
    weights, variance = rng.random((ROW_COUNT, 5)), rng.uniform(0.5, 2, (ROW_COUNT, 5, 17))
    mean, x = rng.standard_normal((ROW_COUNT, 5, 17)), rng.standard_normal((ROW_COUNT, 17))
    terms = stats.norm.logpdf(x[:, None], mean, variance**0.5).sum(-1)
    expected = special.logsumexp(terms, -1, weights / weights.sum(-1, keepdims=True))
    assert_close(gj.Mixture(weights, gj.Gaussian(mean, gj.Diagonal(variance))).log_prob(x), expected)


@pytest.mark.parametrize("d", [20, 50])
def test_pairwise_diagonal_kl_allocates_no_per_coordinate_array(d, rng):
    mean, variance = rng.standard_normal((300, d), np.float32), rng.uniform(0.5, 2, (300, d)).astype(np.float32)

    def compute_pairwise_kl(mean, variance):
        g = gj.Gaussian(mean, gj.Diagonal(variance))
        return gj.kl_divergence(g[:, None], g)

    program = jax.jit(compute_pairwise_kl).lower(mean, variance).compile()
    ratio = variance[:, None] / variance
    expected = np.sum(ratio - 1 - np.log(ratio) + (mean[:, None] - mean) ** 2 / variance, -1) / 2
    assert_close(program(mean, variance), expected)
    assert program.memory_analysis().temp_size_in_bytes < 3 * expected.nbytes


@pytest.mark.parametrize("weighted", [False, True])
def test_moments_allocate_no_centered_copy(weighted, rng):
    x = (1e3 + rng.standard_normal((700_001, 7))).astype(np.float32)
    weights = rng.uniform(0, 2, len(x)).astype(np.float32) if weighted else None
    program = jax.jit(gj.Moments.from_data).lower(x, weights).compile()
    actual, x_float64 = program(x, weights), x.astype(float)
    assert_close(
        (actual.mean, actual.covariance),
        (np.average(x_float64, 0, weights), np.cov(x_float64.T, ddof=0, aweights=weights)),
    )
    if jax.default_backend() == "cpu":  # an accelerator's tile is larger than these rows
        assert program.memory_analysis().temp_size_in_bytes < x.nbytes / 2
