"""Gradients of the distributions built on Gaussians, and of the closed forms, against finite differences."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import gaussjax as gj
from tests.helpers import KEY, assert_close, covariance, moments


def evaluate_mixture(x, cov, weights):
    mix = gj.Mixture(weights, gj.Gaussian(x[:2], weights[:, None, None] * cov[None]))
    return mix.log_prob(x), mix.condition([1], x[:, :1]).mean, moments(mix.collapse()), mix.sample(KEY, (3,))


def evaluate_student(x, cov, weights):
    t = gj.StudentT(4 * weights[0], x[0], cov)
    return t.log_prob(x), t.condition([1], x[:, :1]).variance


def evaluate_wishart(x, cov, weights):
    prior = gj.NormalInverseWishart(x[0], weights[0], 4 + weights[1], cov)
    return prior.log_evidence(x), prior.posterior(x).predictive().log_prob(x), prior.log_prob(gj.mle(x))


def evaluate_closed_forms(x, cov, _):
    return [estimate(x @ cov).covariance_matrix for estimate in (gj.oas, gj.ledoit_wolf, lambda x: gj.ppca(x, 1))]


@pytest.mark.parametrize("function", [evaluate_mixture, evaluate_student, evaluate_wishart, evaluate_closed_forms])
@pytest.mark.slow
def test_reverse_mode(function, x64, rng):
    args = rng.standard_normal((20, 2)), np.array([[2, 0], [0.7, 0.5]]), np.array([1.3, 0.6])
    check_grads(jax.jit(lambda x, root, w: function(x, root @ root.T, w)), args, order=1, modes=["rev"], eps=1e-6)


def test_precision_gradient_when_batch_size_equals_dim(x64, rng):
    """With equal sizes, no shape error reveals a mapped axis at the wrong index."""
    d = 9
    p, q = covariance(rng, d, (d,)), covariance(rng, d, (d,))

    def compute_loss(q):
        kl = gj.kl_divergence(gj.Gaussian(np.zeros(d), p), gj.Gaussian(np.zeros(d), gj.Precision(q)))
        return kl @ np.arange(float(d))

    assert_close(jax.jit(jax.grad(compute_loss))(q), np.arange(d)[:, None, None] * (p - np.linalg.inv(q)) / 2)
