"""Every public operation as a function of float arrays, for the tests that apply to all of them."""

import jax.numpy as jnp
import numpy as np
import optax

import gaussjax as gj
from tests.helpers import KEY, Equicorrelated


def make_covariance_builders(matrix):
    variance = jnp.diagonal(matrix, axis1=-2, axis2=-1)
    return {
        "Dense": lambda: gj.Dense(matrix),
        "Diagonal": lambda: gj.Diagonal(variance),
        "Isotropic": lambda: gj.Isotropic(variance[..., 0], matrix.shape[-1]),
        "LowRank": lambda: gj.LowRank(matrix[..., :2], variance),
        "Precision": lambda: gj.Precision(matrix),
        "Semidefinite": lambda: gj.Semidefinite(matrix),
        "Kronecker": lambda: gj.Kronecker(matrix, matrix[..., :1, :1]),
        "Kronecker with noise": lambda: gj.Kronecker(matrix, matrix[..., :1, :1], variance[..., 0]),
        "BlockDiagonal": lambda: gj.BlockDiagonal(matrix[..., None, :, :]),
        "Equicorrelated": lambda: Equicorrelated(jnp.log(variance[..., :2]) / 2, matrix.shape[-1]),
    }


def call_structure_methods(g, x):
    """The operations that differ by structure."""
    d = g.dim
    mask = np.arange(d) != 1
    return (
        g.log_prob(x), g.log_prob(x, mask), g.entropy(), g.sample(KEY), g.whiten(x), g.unwhiten(x), g.scale_tril,
        g.natural_parameters, g.marginal([2, 0]), g.condition([1], x[..., :1]), g.condition_masked(x, mask),
        g.affine(np.ones((1, d), np.float32)), gj.kl_divergence(g, g), g.log_likelihood(x[..., None, :]),
    )  # fmt: skip


def call_distribution_methods(g, x):
    """The operations written once for all structures."""
    d = g.dim
    mask, pair = np.arange(d) != 1, g.marginal([0, 1])
    narrow_sensor, tall_sensor = (
        gj.LinearGaussian(np.ones((n, d), np.float32), None, gj.Isotropic(g.variance[..., 0], n)) for n in (1, 30)
    )
    mix = gj.Mixture([1, 2], gj.Gaussian(jnp.stack([g.mean, x], -2), g.covariance_matrix[..., None, :, :]))
    t, prior = gj.StudentT(4, g.mean, g.cov), gj.NormalInverseWishart(g.mean, 1, d + 1, g.cov)
    return (
        g.correlation_matrix, g.partial_correlation_matrix, g.principal_axes(), g.project(x), g.mahalanobis(x),
        pair.ellipse(0.9, 5), g.mass_outside(x[..., 0] ** 2), pair.cdf(x[..., :2]), g.conditional([0]), g.to_dense(),
        gj.product(g, g), gj.add_independent(g, g), gj.wasserstein(g, gj.Gaussian(x, gj.Isotropic(np.float32(1), d))),
        narrow_sensor.posterior(g, x[..., :1]), narrow_sensor.predict(g), narrow_sensor.joint(g),
        narrow_sensor.reverse(g), tall_sensor.reverse(g),
        tall_sensor.log_evidence(g, np.zeros(30, np.float32)), mix.log_prob(x), mix.impute(x, mask), mix.sample(KEY),
        mix.collapse(), mix.condition([0], x[..., :1]), t.log_prob(x), t.sample(KEY), t.condition([0], x[..., :1]),
        prior.log_evidence(x[..., None, :]), prior.log_prob(g), prior.sample(KEY), prior.predictive(), prior.mode(),
    )  # fmt: skip


def call_closed_form_estimators(x):
    moments, g = gj.Moments.from_data(x, x[:, 0] ** 2), gj.ppca(x, 2)
    p = gj.parameterize(gj.mle(x))
    return (
        gj.mle(moments.merge(moments)), gj.mle(x, gj.Diagonal), gj.ledoit_wolf(x), gj.oas(x), gj.bic(g, moments),
        gj.factor_scores(g, x[0]), p.inverse(p(jnp.full(p.size, x[0, 0]))), gj.laplace(g.log_prob, x[0]),
    )  # fmt: skip


def call_iterative_fits(x):
    init, mask = gj.mle(x, gj.Diagonal).to_dense(), x > -1
    return (
        gj.fit(init, x, optax.adam(0.1), batch_size=8, key=KEY), gj.fit_missing(x, mask),
        gj.fit_factor_analysis(x, 1), gj.fit_mixture(KEY, x, 2),
    )  # fmt: skip
