import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.datasets import load_breast_cancer

import gaussjax as gj
from tests import reference
from tests.helpers import KEY, assert_close, covariance, gaussian

pytestmark = pytest.mark.usefixtures("standard_promotion")


@pytest.mark.parametrize("d, distance, correlation", [(8, 10, 0), (8, 300, 0.98), (100, 1, 0)])
@pytest.mark.sweep
def test_a_gaussian_target_over_four_orders_of_scale(d, distance, correlation, rng):
    scales = np.logspace(-2, 2, d)
    mean = distance * rng.standard_normal(d)
    cov = (correlation + (1 - correlation) * covariance(rng, d)) * np.outer(scales, scales)
    fit = gj.fit_variational(KEY, gj.Gaussian(mean, cov).log_prob, gj.Gaussian(np.zeros(d), np.eye(d)))
    assert fit.converged and abs(fit.log_likelihood) < 1e-2
    assert (
        reference.kl(*(np.asarray(a, float) for a in (fit.model.mean, fit.model.covariance_matrix)), mean, cov) < 1e-2
    )


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["Diagonal", "LowRank", "Kronecker with noise", "BlockDiagonal"])
def test_a_target_in_the_family(structure, rng):
    target, init = gaussian(structure, rng, 6)[0], gaussian(structure, rng, 6)[0]
    model = gj.fit_variational(KEY, target.log_prob, init).model
    assert type(model.cov) is type(init.cov) and gj.kl_divergence(model, target) < 1e-2


@pytest.mark.slow
def test_logistic_regression_improves_on_laplace():
    x, y = load_breast_cancer(return_X_y=True)
    signed = jnp.asarray(np.c_[x, np.ones(len(x))] * (2 * y - 1)[:, None])

    def log_density(w):
        return jax.nn.log_sigmoid(signed @ w).sum() - w @ w / 2

    def estimate_elbo(g):
        return jax.vmap(log_density)(g.sample(KEY, 20_000)).mean() + g.entropy()

    fit = gj.fit_variational(KEY, log_density, gj.Gaussian(np.zeros(31), np.eye(31)))
    assert fit.converged and estimate_elbo(fit.model) > estimate_elbo(gj.laplace(log_density, np.zeros(31)))


@pytest.mark.slow
def test_gradient_in_what_the_density_closes_over():
    def compute_loss(precision):
        init = gj.Gaussian([0.0], gj.Diagonal([1.0]))
        model = gj.fit_variational(KEY, lambda x: jnp.sum(x - precision * x**2 / 2), init).model
        return model.mean[0] + model.stddev[0]

    assert_close(jax.grad(compute_loss)(4.0), -1 / 16 - 1 / 16, 1e-2)


def test_a_density_that_is_not_finite_at_the_start():
    with pytest.raises(ValueError, match="log_density is not finite at the start"):
        gj.fit_variational(KEY, lambda x: jnp.log(x).sum(), gj.Gaussian([0], gj.Diagonal([1])), optax.sgd(0.1))
