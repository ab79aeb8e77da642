"""The rank rule, the support test and the real rounding error must agree."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from jax.test_util import check_grads
from scipy import stats
from sklearn.datasets import load_breast_cancer

import gaussjax as gj
from tests import reference
from tests.helpers import KEY, assert_close, covariance, moments

PRIOR_VARIANCES = 10.0 ** np.arange(-10, 7)


def compute_kernel(t, length_scale, array_module=np):
    return array_module.exp(-(((t[:, None] - t[None]) / length_scale) ** 2) / 2)


@jax.jit
def compute_update(model, prior, y):
    posterior = model.posterior(prior, y)
    return posterior.mean, posterior.covariance_matrix, model.log_evidence(prior, y)


def test_two_sensors_under_a_diffuse_prior():
    model = gj.LinearGaussian([[1.0], [1.0]], None, gj.Semidefinite(0.01 * np.eye(2)))
    mean, cov, log_evidence = compute_update(model, gj.Gaussian([0.0], [[1e6]]), np.array([1, 1.2]))
    expected = stats.multivariate_normal(np.zeros(2), 1e6 + 0.01 * np.eye(2)).logpdf([1, 1.2])
    assert_close((mean, cov, log_evidence), ([1.1], [[0.005]], expected))


@pytest.mark.parametrize("prior_structure", [gj.Dense, gj.Semidefinite])
@pytest.mark.slow
def test_structures_agree_across_prior_scales(prior_structure, dtype, rng):
    matrix, noise, y = rng.standard_normal((4, 2)), 0.01 * covariance(rng, 4), 0.1 * rng.standard_normal(4)
    priors = PRIOR_VARIANCES[:, None, None] * covariance(rng, 2)
    cov = np.linalg.inv(np.linalg.inv(priors) + matrix.T @ np.linalg.solve(noise, matrix))
    information = matrix.T @ np.linalg.solve(noise, y)
    log_det = np.linalg.slogdet(priors)[1] - np.linalg.slogdet(cov)[1]
    evidence = stats.multivariate_normal(cov=noise).logpdf(y) + (cov @ information @ information - log_det) / 2
    stddev = np.sqrt(cov[:, :1, 0])
    prior = gj.Gaussian(np.zeros(2), prior_structure(priors))
    for noise_structure in (gj.Dense, gj.Semidefinite):
        actual = compute_update(gj.LinearGaussian(matrix, None, noise_structure(noise)), prior, y)
        tolerance = 3e-5 if dtype == np.float32 else 1e-9
        np.testing.assert_allclose(actual[0] / stddev, cov @ information / stddev, rtol=0, atol=tolerance)
        assert_close(actual[1] / stddev[..., None] ** 2, cov / stddev[..., None] ** 2, tolerance)
        assert_close(actual[2], evidence, tolerance)


def test_exact_and_noisy_sensors_across_prior_scales():
    matrix = np.array([[1.0, 0], [0, 1], [0, 1], [2, 0]])
    model = gj.LinearGaussian(matrix, None, gj.Semidefinite(np.diag([0, 0.01, 0.01, 0])))
    prior = gj.Gaussian(np.zeros(2), PRIOR_VARIANCES[:, None, None] * np.eye(2))
    mean, cov, _ = compute_update(model, prior, np.array([3, 1, 1.2, 6]))
    variance = 1 / (200 + 1 / PRIOR_VARIANCES)
    np.testing.assert_allclose(mean, np.stack([np.full_like(variance, 3), 220 * variance], -1), rtol=3e-5, atol=1e-9)
    np.testing.assert_allclose(cov, variance[:, None, None] * np.diag([0, 1]), rtol=3e-5)
    assert np.isneginf(compute_update(model, prior, np.array([3, 1, 1.2, 7]))[2]).all()


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.sweep
def test_singular_diffuse_prior_in_a_large_batch(backend):
    variances = np.geomspace(1e-6, 1e6, 80)
    direction = np.array([1, -0.7])
    prior = gj.Gaussian(np.zeros(2), gj.Semidefinite.from_root(np.sqrt(variances)[:, None, None] * direction[:, None]))
    model = gj.LinearGaussian([[1.0, 0], [1.0, 0]], None, gj.Semidefinite(0.01 * np.eye(2)))
    with gj.use_backend(backend):
        mean, cov, _ = compute_update(model, prior, np.array([1, 1.2]))
    variance = 1 / (200 + 1 / variances[:, None])
    assert_close((mean, cov), (220 * variance * direction, variance[..., None] * np.outer(direction, direction)))


@pytest.mark.slow
def test_shared_noise_gives_an_exact_difference(dtype, rng):
    matrix, noise_root, cov = rng.standard_normal((3, 3)), rng.standard_normal((3, 2)), covariance(rng, 3)
    model = gj.LinearGaussian(matrix, None, gj.Semidefinite.from_root(noise_root))
    y = rng.standard_normal(3)
    joint = reference.joint(np.zeros(3), cov, matrix, np.zeros(3), noise_root @ noise_root.T)
    posterior = model.posterior(gj.Gaussian(np.zeros(3), cov), y)
    assert_close(moments(posterior), reference.condition(*joint, [3, 4, 5], y))
    assert posterior.cov.rank() == 2


@pytest.mark.slow
def test_update_derivatives_with_singular_noise(x64, rng):
    def compute_results(matrix, noise_root, root, y):
        model = gj.LinearGaussian(matrix, None, gj.Semidefinite.from_root(noise_root))
        return compute_update(model, gj.Gaussian(jnp.zeros(3), gj.Semidefinite.from_root(root)), y)

    args = tuple(rng.standard_normal(shape) for shape in ((3, 3), (3, 2), (3, 3), (3,)))
    check_grads(jax.jit(compute_results), args, order=1, eps=1e-6)


@pytest.mark.slow
def test_smooth_kernel_evidence_and_gradient():
    t = np.linspace(0, 6, 1000)
    kernel = compute_kernel(t, 0.4)
    total = kernel + 1e-4 * np.eye(1000)
    y = np.random.default_rng(0).multivariate_normal(np.zeros(1000), total, method="cholesky")
    precision = np.linalg.inv(total)
    derivative = kernel * (t[:, None] - t) ** 2 / 0.4**3
    expected_gradient = np.sum((np.outer(precision @ y, precision @ y) - precision) * derivative) / 2

    def compute_evidence(length_scale):
        prior = gj.Gaussian(jnp.zeros(1000), gj.Semidefinite(compute_kernel(jnp.asarray(t), length_scale, jnp)))
        return gj.LinearGaussian(jnp.eye(1000), None, gj.Isotropic(1e-4, 1000)).log_evidence(prior, y)

    program = jax.jit(jax.value_and_grad(compute_evidence)).lower(0.4).compile()
    assert program.memory_analysis().temp_size_in_bytes < 100 * 4 * 1000**2
    evidence, gradient = program(0.4)
    assert abs(evidence - stats.multivariate_normal(cov=total).logpdf(y)) < 1
    # The gradient varies by about 100 between draws of y, and a float32 `Dense` of the sum is off by about 1.
    assert abs(gradient - expected_gradient) < 4


@pytest.mark.sweep
def test_conditioning_a_smooth_kernel_interpolates(dtype):
    t = np.append(np.linspace(0, 1, 10), [0.33, 0.71])
    prior = gj.Gaussian(np.zeros(12), gj.Semidefinite(compute_kernel(t, 1)))
    np.testing.assert_allclose(prior.condition(range(10), t[:10]).mean, t[10:], atol=1e-3)


@pytest.mark.sweep
def test_root_reproduces_its_matrix_and_support_contains_exact_samples(dtype, rng):
    kernels = np.stack([compute_kernel(np.sort(rng.uniform(0, 6, 100)), scale) for scale in (0.1, 0.3, 1, 3, 10)])
    g = gj.Gaussian(np.zeros(100), gj.Semidefinite(kernels))
    root = np.asarray(g.cov.root, np.float64)
    assert np.abs(root @ root.mT - kernels).max() < 100 * np.finfo(dtype).eps
    assert np.isfinite(g.log_prob(g.sample(KEY, (50,)))).all()
    if dtype == np.float32:
        samples = np.stack([rng.multivariate_normal(np.zeros(100), kernel, 50) for kernel in kernels], 1)
        assert np.isfinite(g.log_prob(samples)).all()


@pytest.mark.parametrize(("dim", "rank"), [(3, 2), (8, 7), (60, 30)])
@pytest.mark.sweep
def test_rank_of_rounded_gram_matrices(dim, rank, dtype, rng):
    root = 10.0 ** rng.uniform(-3, 3, (100, dim, 1)) * rng.standard_normal((100, dim, rank))
    assert (gj.Semidefinite(root @ root.mT).rank() == rank).all()
    assert (gj.Semidefinite.from_root(np.concatenate([root, root], -1)).rank() == rank).all()


def test_ill_conditioned_matrices_keep_full_rank(rng):
    axes = np.linalg.qr(rng.standard_normal((20, 40, 40)))[0]
    matrix = axes * np.geomspace(1, 1e-6, 40) @ axes.mT
    assert (gj.Semidefinite(matrix).rank() == 40).all()


@pytest.mark.slow
def test_root_derivatives_at_constant_rank(x64, rng):
    def compute_matrices(root):
        rows = jnp.concatenate([root.T, -2 * root.T])
        return gj.Semidefinite(root @ root.T).root, gj.mle(rows, gj.Semidefinite).cov.root

    check_grads(jax.jit(compute_matrices), (rng.standard_normal((4, 2)),), order=2, eps=1e-6)


def test_checkify_reports_from_a_batch():
    with gj.enable_checkify():
        compute_ranks = checkify.checkify(jax.vmap(lambda matrix: gj.Semidefinite(matrix).rank()))
        error, _ = compute_ranks(jnp.array([[[1.0, 1], [1, 1]], [[1, 2], [2, 1]]]))
    assert "not positive semidefinite" in error.get()


@pytest.mark.slow
def test_one_hot_rows(dtype):
    x = np.eye(3)[np.random.default_rng(4).integers(0, 3, 300)]
    expected = stats.multivariate_normal(x.mean(0), np.cov(x.T, ddof=0), allow_singular=True).logpdf(x)
    for data in (x, gj.Moments.from_data(x)):
        with pytest.raises(ValueError, match="singular covariance"):
            gj.mle(data)
        g = gj.mle(data, gj.Semidefinite)
        assert g.cov.rank() == 2 and g.log_prob(np.array([1, 1, 0])) == -np.inf
        assert_close(g.log_prob(x), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row_count", "category_count"), [(12, 2), (2000, 2), (2048, 7), (4000, 3), (5000, 40), (100_003, 3)]
)
def test_one_hot_rank_for_any_size(row_count, category_count, dtype, rng):
    @jax.jit
    def fit_all(x, weights):
        models = [
            gj.mle(data, gj.Semidefinite, weights=w)
            for data, w in ((x, weights), (gj.Moments.from_data(x, weights), None))
        ]
        return gj.mle(x, weights=weights).cov.lower, [(g.cov.rank(), g.log_prob(x)) for g in models]

    for trial in range(12):
        probabilities = rng.dirichlet(np.full(category_count, 2.0))
        labels = np.append(
            np.arange(category_count), rng.choice(category_count, row_count - category_count, p=probabilities)
        )
        x = np.eye(category_count)[np.sort(labels) if trial % 2 else labels]
        weights = np.full(row_count, 0.3) if trial % 3 else rng.uniform(0.1, 1, row_count)
        lower, results = fit_all(stats.zscore(x) if trial % 4 > 1 else x, weights)
        assert np.isnan(lower).all(), trial
        for rank, log_prob in results:
            assert rank == category_count - 1 and np.isfinite(log_prob).all(), (trial, rank)


@pytest.mark.slow
def test_support_contains_training_rows_and_samples(dtype, rng):
    # Noise and one outlier, each from far below the rank thresholds to far above them.
    sizes = np.geomspace(np.finfo(dtype).eps, 0.1, 40)[:, None, None]
    x = rng.standard_normal((2, 40, 400, 3)) @ rng.standard_normal((2, 40, 3, 5))
    x[0] += sizes * rng.standard_normal((40, 400, 5))
    x[1, :, :1] += sizes * rng.standard_normal((40, 1, 5))
    x = ((x + 10.0 ** rng.uniform(-1, 3, (2, 40, 1, 5))) * 10.0 ** rng.uniform(-4, 4, (2, 40, 1, 5))).astype(dtype)
    g = gj.mle(x, gj.Semidefinite)
    assert (g.cov.rank()[:, 0] == 3).all() and g.cov.rank()[0, -1] == 5
    assert np.isfinite(g.log_prob(np.moveaxis(x, -2, 0))).all()
    assert np.isfinite(g.log_prob(g.sample(KEY, (400,)))).all()


@pytest.mark.parametrize("dim", [2, 20])
@pytest.mark.sweep
def test_data_of_condition_1e6_fits(dim, rng):
    axes = np.linalg.qr(rng.standard_normal((10, dim, dim)))[0]
    x = rng.standard_normal((10, 3000, dim)) * np.geomspace(1, 1e-3, dim) @ axes
    expected = [stats.multivariate_normal(cov=np.cov(rows.T, ddof=0)).entropy() for rows in x]
    for data, structure in ((x, gj.Dense), (x, gj.Semidefinite), (gj.Moments.from_data(x), gj.Semidefinite)):
        np.testing.assert_allclose(gj.mle(data, structure).entropy(), expected, atol=0.05)


def test_raw_breast_cancer_data_fits():
    x = load_breast_cancer().data
    expected = np.linalg.slogdet(2 * np.pi * np.e * np.cov(x.T, ddof=0))[1] / 2
    for structure in (gj.Dense, gj.Semidefinite):
        assert abs(gj.mle(x, structure).entropy() - expected) < 0.01


def test_ddof_with_weights_that_sum_to_one(dtype):
    x, repeats = np.arange(1.0, 7)[:, None], np.array([8, 6, 5, 3, 3, 1])
    with pytest.raises(ValueError, match=r"weights sum to 1\. Weights count repeats"):
        gj.mle(x, weights=repeats / 26, ddof=1)
    assert np.isnan(jax.jit(lambda weights: gj.mle(x, weights=weights, ddof=1).variance)(repeats / 26))
    assert_close(gj.mle(x, weights=repeats / 2600).variance[0], np.cov(x.T, fweights=repeats, ddof=0))
    assert_close(gj.mle(x, weights=repeats, ddof=1).variance[0], np.cov(x.T, fweights=repeats))
