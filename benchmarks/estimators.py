"""Estimators that fit a model to many rows."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from sklearn import covariance as shrinkage
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

import gaussjax as gj
from benchmarks import headline, state_space, textbook
from benchmarks.batches import get_factored
from benchmarks.harness import KEY, Case, disable_outer_jit, rng, sample_normal
from gaussjax.covariance import compute_cholesky


def compare_estimator(ours, **baselines):
    return lambda n, d: Case((sample_normal(n, d) * np.linspace(1, 2, d),), ours, baselines)


def compare_with_sklearn(ours, model, get_covariance=lambda model: model.covariance_):
    baseline = disable_outer_jit(lambda x: get_covariance(model.fit(x)), numpy=True)
    return compare_estimator(lambda x: ours(x).covariance_matrix, **{"scikit-learn": baseline})


def make_weighted_mle(n, d):
    baselines = {"jax.numpy": lambda x, w: jnp.cov(x.T, aweights=w, ddof=0)}
    return Case(
        (sample_normal(n, d), rng.uniform(1, 2, n)), lambda x, w: gj.mle(x, weights=w).covariance_matrix, baselines
    )


def make_small_samples(n, d):
    baselines = {"textbook": jax.vmap(lambda x: textbook.factor_covariance(*textbook.moments(x)))}
    return Case((sample_normal(-(-n // (5 * d)), 5 * d + 1, d),), lambda x: get_factored(gj.mle(x)), baselines, axes=0)


def make_diagonal_em(n, d, k=5, steps=5):
    def ours(x, means):
        init = gj.Mixture(jnp.ones(k), gj.Gaussian(means, gj.Diagonal(jnp.ones((k, d)))))
        return gj.fit_mixture(KEY, x, k, gj.Diagonal, init=init, max_steps=steps, tol=0).model.components.mean

    def with_sklearn(x, means):
        start = {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": np.ones((k, d))}
        with warnings.catch_warnings(action="ignore"):  # that it stopped at `max_iter`
            return GaussianMixture(k, covariance_type="diag", tol=0, max_iter=steps, **start).fit(x).means_

    centers, count = 2 * sample_normal(k, d), max(n // k, 10 * k)
    args = centers[np.arange(count) % k] + sample_normal(count, d), centers + sample_normal(k, d) / 2
    return Case(args, ours, {"scikit-learn": disable_outer_jit(with_sklearn, numpy=True)}, tolerance=5e-3)


def make_regression(n, d):
    def ours(x, y):
        prior = gj.Gaussian(jnp.zeros(d), gj.Isotropic(2.0, d))
        return headline.get_moments(gj.LinearGaussian(x, None, gj.Isotropic(0.5, n)).posterior(prior, y))

    return Case(
        (sample_normal(n, d), sample_normal(n)), ours, {"textbook": lambda x, y: textbook.regression(2.0, x, 0.5, y)}
    )


def get_wishart_parameters(x):
    d = x.shape[-1]
    return 1.0, d + 3.0, jnp.eye(d)


def build_wishart_prior(x):
    return gj.NormalInverseWishart(jnp.zeros(x.shape[-1]), *get_wishart_parameters(x))


def compute_log_posterior(x, weights):
    """The log posterior of a logistic regression, with the labels folded into the rows' signs."""
    return jax.nn.log_sigmoid(x @ weights).sum() - weights @ weights / 2


def make_logistic_regression(n, d):
    return Case(
        (sample_normal(-(-n // 10), d) + 0.5 / d**0.5,),
        lambda x: headline.get_moments(gj.laplace(Partial(compute_log_posterior, x), jnp.zeros(d))),
        # Jitted in an eager call too, which would otherwise compile its loop each time.
        {"textbook": jax.jit(lambda x: textbook.laplace(Partial(compute_log_posterior, x), jnp.zeros(d), steps=5))},
    )


def make_kalman_filter(n, d):
    """One filter, whose sensor observes half of the state."""
    return state_space.make_inference("filter", 0, max(n // 100, 10), d)


OTHERS = {
    "mle": compare_with_sklearn(gj.mle, shrinkage.EmpiricalCovariance(store_precision=False)),
    "mle, Diagonal": compare_estimator(lambda x: gj.mle(x, gj.Diagonal).variance, textbook=lambda x: x.var(0)),
    "mle, weighted": make_weighted_mle,
    "mle, many small samples": make_small_samples,
    "Moments from_data": compare_estimator(
        lambda x: gj.Moments.from_data(x).covariance, textbook=lambda x: textbook.moments(x)[1]
    ),
    "ledoit_wolf": compare_with_sklearn(gj.ledoit_wolf, shrinkage.LedoitWolf(store_precision=False)),
    "oas": compare_with_sklearn(gj.oas, shrinkage.OAS(store_precision=False)),
    "ppca": compare_with_sklearn(
        lambda x: gj.ppca(x, 1), PCA(1), lambda pca: pca.get_covariance() * (1 - 1 / pca.n_samples_)
    ),
    "Bayesian regression": make_regression,
    "NormalInverseWishart posterior": compare_estimator(
        lambda x: compute_cholesky(build_wishart_prior(x).posterior(x).scale),
        textbook=lambda x: jnp.linalg.cholesky(textbook.wishart_posterior(*get_wishart_parameters(x), x)[-1]),
    ),
    "NormalInverseWishart log_evidence": compare_estimator(
        lambda x: build_wishart_prior(x).log_evidence(x),
        textbook=lambda x: textbook.wishart_evidence(*get_wishart_parameters(x), x),
    ),
    "fit_mixture, Diagonal": make_diagonal_em,
    "one Kalman filter": make_kalman_filter,
    "laplace": make_logistic_regression,
}
