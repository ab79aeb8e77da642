"""What the conformance suite does not cover: large sizes, repeated eigenvalues, singular factors and fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import gaussjax as gj
from tests import reference
from tests.helpers import KEY, assert_close, covariance, make_kronecker_matrix

pytestmark = pytest.mark.usefixtures("standard_promotion")
each_noise = pytest.mark.parametrize("noise", [None, 0.3])


@each_noise
@pytest.mark.parametrize("sizes", [(40, 3), (2, 24), (5, 6)])
@pytest.mark.sweep
def test_density_and_divergences(sizes, noise, rng):
    left, right, other_left, other_right = (covariance(rng, size) for size in sizes * 2)
    x, d = rng.standard_normal((3, np.prod(sizes))), np.prod(sizes)
    matrices = (
        make_kronecker_matrix(left, right, noise or 0),
        make_kronecker_matrix(other_left, other_right, 0.5),
        np.eye(d),
    )
    covs = gj.Kronecker(left, right, noise), gj.Kronecker(other_left, other_right, 0.5), gj.Isotropic(1, d)
    p, q, standard = (gj.Gaussian(mean, cov) for mean, cov in zip(x, covs, strict=True))
    assert_close(p.log_prob(x), stats.multivariate_normal.logpdf(x, x[0], matrices[0]))
    assert_close(gj.kl_divergence(q, p), reference.kl(x[1], matrices[1], x[0], matrices[0]))
    assert_close(gj.kl_divergence(p, standard), reference.kl(x[0], matrices[0], x[2], matrices[2]))


@pytest.mark.parametrize("name", ["log_prob", "whiten", "kl_divergence"])
@pytest.mark.slow
def test_derivatives_at_repeated_eigenvalues(name, x64, rng):
    x, source = rng.standard_normal(6), gj.Gaussian(np.ones(6), gj.Kronecker(covariance(rng, 3), covariance(rng, 2), 1))
    directions = covariance(rng, 3), covariance(rng, 2), covariance(rng, 3)

    def evaluate(t):
        left = jnp.eye(3) + t[0] * directions[0] + t[2] * directions[2]
        g = gj.Gaussian(jnp.zeros(6), gj.Kronecker(left, 2 * jnp.eye(2) + t[1] * directions[1], 0.5 + t[2]))
        if name == "kl_divergence":
            return gj.kl_divergence(source, g)
        return g.log_prob(x) if name == "log_prob" else jnp.sin(g.whiten(x) + g.unwhiten(x)).sum()

    def differentiate(function):
        return np.stack([(function(step) - function(-step)) / 2e-5 for step in 1e-5 * np.eye(3)])

    gradient = jax.jit(jax.grad(evaluate))
    assert_close(gradient(np.zeros(3)), differentiate(jax.jit(evaluate)), 1e-7)
    if name == "kl_divergence":
        with pytest.raises(NotImplementedError, match="to_dense"):
            jax.hessian(evaluate)(np.zeros(3))
    else:
        assert_close(jax.jit(jax.hessian(evaluate))(np.zeros(3)), differentiate(gradient), 1e-7)


@each_noise
@pytest.mark.sweep
def test_large_factors_make_no_dense_array(noise):
    def compute_loss(left, right, x):
        g = gj.Gaussian(jnp.zeros(250_000), gj.Kronecker(left, right, noise))
        standard = gj.Gaussian(x, gj.Kronecker(right, left, noise))
        return g.log_prob(x) + g.entropy() + g.sample(KEY).sum() + gj.kl_divergence(standard, g)

    factor, x = jax.ShapeDtypeStruct((500, 500), np.float32), jax.ShapeDtypeStruct((250_000,), np.float32)
    compiled = jax.jit(jax.value_and_grad(compute_loss, (0, 1))).lower(factor, factor, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**28


def test_singular_factor(rng):
    root, right = 1e3 * rng.standard_normal((16, 2)), 1e-4 * covariance(rng, 2)
    left, mean = gj.Semidefinite.from_root(root), np.zeros(32)
    g, matrix = gj.Gaussian(mean, gj.Kronecker(left, right)), make_kronecker_matrix(root @ root.T, right)
    x = np.kron(root, np.linalg.cholesky(right)) @ rng.standard_normal(4)
    assert_close(g.log_prob(x), stats.multivariate_normal(mean, matrix, allow_singular=True).logpdf(x))
    assert g.log_prob(x + np.eye(32)[0]) == -np.inf
    # A Cholesky factorisation of the dense sum would round this noise variance away.
    noisy = gj.Gaussian(mean, gj.Kronecker(left, right, 1e-4))
    assert_close(noisy.log_prob(x), stats.multivariate_normal.logpdf(x, mean, matrix + 1e-4 * np.eye(32)), 1e-3)


@pytest.mark.slow
def test_fit_equals_the_flip_flop_estimate(rng):
    x = stats.matrix_normal(np.zeros((4, 3)), covariance(rng, 4), 100 * covariance(rng, 3)).rvs(10, rng)
    centered, right = x - x.mean(0), np.eye(3)
    for _ in range(100):
        left = np.mean(centered @ np.linalg.solve(right, centered.mT), 0) / 3
        right = np.mean(centered.mT @ np.linalg.solve(left, centered), 0) / 4
    fit = gj.fit(gj.Gaussian(np.zeros(12), gj.Kronecker(np.eye(4), np.eye(3))), x.reshape(10, 12))
    assert fit.converged
    assert_close(fit.model.covariance_matrix, np.kron(left, right), 3e-3)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: gj.Kronecker(np.ones((2, 3)), np.eye(2)), "left must be square"),
        (lambda: gj.Kronecker(np.eye(2), [[1, 2], [2, 1]]), "right is not positive definite"),
        (lambda: gj.Kronecker(np.eye(2), np.eye(2), -1), "noise_variance is negative"),
        (lambda: gj.mle(np.eye(9, 4), gj.Kronecker), "Kronecker has no closed-form estimate"),
    ],
)
def test_errors_name_the_factor(build, message):
    with pytest.raises(ValueError, match=message):
        build()
