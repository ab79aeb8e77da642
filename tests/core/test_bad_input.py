"""Invalid input raises when concrete, gives NaN in its batch element when traced, and is reported by checkify."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import gaussjax as gj
from tests.helpers import KEY

EYE, ZERO = np.eye(2), np.zeros(2)
X = np.random.default_rng(0).standard_normal((6, 2))
NAN = np.array([0, np.nan])


@pytest.fixture
def checkify_enabled():
    with gj.enable_checkify():
        yield


def make_gaussian():
    return gj.Gaussian(ZERO, [[2, 1], [1, 2]])


def replace_last_entry(value):
    return np.concatenate([X[:-1], [[0, value]]])


# A function, a valid argument, an invalid one, and the expected message pattern.
VALUES = [
    (lambda a: gj.Gaussian(ZERO, a).log_prob(ZERO), EYE, [[1, 2], [2, 1]], "not positive definite"),
    (lambda a: gj.Gaussian(ZERO, a).sample(KEY), EYE, [[1, 0.5], [0, 1]], "not symmetric"),
    (lambda a: gj.Gaussian(ZERO, a).marginal([0]).entropy(), EYE, [[1, 0], [0, np.inf]], "not finite"),
    (lambda a: gj.Gaussian(a, EYE).log_prob(ZERO), ZERO, [np.inf, 0], "mean.* not finite"),
    (lambda a: gj.Dense.from_cholesky(a).matrix, EYE, [[1, 1], [0, 1]], "not lower-triangular"),
    (lambda a: gj.Gaussian(ZERO, gj.Diagonal(a)).log_prob(ZERO), [1, 1], [1, -1], "variance.* negative"),
    (lambda a: gj.Gaussian(ZERO, gj.Isotropic(a, 2)).entropy(), 1, -1, "variance.* negative"),
    (lambda a: gj.Gaussian(ZERO, gj.LowRank(EYE, a)).log_prob(ZERO), [1, 1], [1, 0], "zero variance"),
    (lambda a: gj.Gaussian(ZERO, gj.Precision(a)).variance, EYE, -EYE, "precision.* not positive definite"),
    (
        lambda a: gj.Gaussian(ZERO, gj.Semidefinite(a)).log_prob(ZERO),
        EYE,
        [[1, 2], [2, 1]],
        "not positive semidefinite",
    ),
    (lambda a: make_gaussian().log_prob(a), ZERO, [np.inf, 0], "x.* not finite"),
    (lambda a: make_gaussian().log_prob(a, [True, False]), ZERO, [np.inf, 0], "x.* not finite"),
    (lambda a: make_gaussian().project(a), ZERO, [np.inf, 0], "x.* not finite"),
    (lambda a: make_gaussian().whiten(a), ZERO, [np.inf, 0], "x.* not finite"),
    (lambda a: make_gaussian().log_likelihood(a), X, replace_last_entry(np.inf), "data.* not finite"),
    (lambda a: gj.StudentT(3, ZERO, gj.Isotropic(1, 2)).log_prob(a), ZERO, [np.inf, 0], "x.* not finite"),
    (lambda a: gj.Mixture([1], make_gaussian().broadcast_to((1,))).log_prob(a), ZERO, [np.inf, 0], "x.* not finite"),
    (lambda a: gj.factor_scores(gj.Gaussian(ZERO, gj.LowRank(EYE, 1)), a).mean, ZERO, [np.inf, 0], "x.* not finite"),
    (lambda a: make_gaussian().impute(a, [False, True]), ZERO, NAN, "x.* not finite"),
    (lambda a: make_gaussian().condition([1], a).mean, [0], [np.nan], "values.* not finite"),
    (lambda a: make_gaussian().radius_containing(a), 0.5, 95, "between 0 and 1"),
    (lambda a: make_gaussian().box_probability(a, [1, 1]), ZERO, [2, 0], "below the lower bound"),
    (lambda a: make_gaussian().log_likelihood(X, weights=a), np.ones(6), -np.ones(6), "weights.* negative"),
    (lambda a: gj.LinearGaussian(EYE, None, EYE).log_evidence(make_gaussian(), a), ZERO, NAN, "y.* not finite"),
    (lambda a: gj.StudentT(a, ZERO, EYE).log_prob(ZERO), 1, 0, "dof.* positive"),
    (lambda a: gj.NormalInverseWishart(ZERO, 1, a, EYE).mode().variance, 2, 1, "dof.* greater than 1"),
    (lambda a: gj.Moments(5, ZERO, a).covariance, EYE, [[1, 2], [2, 1]], "not positive semidefinite"),
    (lambda a: gj.mle(a).variance, X, replace_last_entry(np.inf), "data.* not finite"),
    (lambda a: gj.mle(a).variance, X, X * [1, 0] + 0.1, "column.* constant"),
    (lambda a: gj.mle(a, gj.Diagonal).variance, X, X * [1, 0] + 0.1, "column.* constant"),
    (lambda a: gj.mle(a).variance, X, X[:, [0, 0]] * [1, 3], "collinear"),
    (lambda a: gj.mle(X, weights=a).mean, np.ones(6), np.zeros(6), "empty"),
    (lambda a: gj.ppca(a, 1).variance, X, X[:, [0, 0]] * [1, 3], "leaves no noise"),
]


@pytest.mark.parametrize(("function", "valid", "invalid", "message"), VALUES)
@pytest.mark.sweep
def test_values(function, valid, invalid, message):
    batch = jnp.asarray(np.array([valid, invalid], float))
    with pytest.raises(ValueError, match=message):
        function(batch[1])
    with gj.enable_checkify():
        error, result = jax.jit(checkify.checkify(jax.vmap(function)))(batch)
    assert np.isfinite(result[0]).all() and np.isnan(result[1]).all()
    with pytest.raises(checkify.JaxRuntimeError, match=message):
        error.throw()


@pytest.mark.usefixtures("checkify_enabled")
def test_eager_call_does_not_cache_a_trace_without_checks():
    @jax.jit
    def density(x):
        return gj.Gaussian(ZERO, gj.Diagonal(1 + x**3)).log_prob(ZERO) - 9 * x @ x

    gj.laplace(density, ZERO)
    error, _ = checkify.checkify(density)(jnp.full(2, -2.0))
    assert "variance is negative" in error.get()


@pytest.mark.usefixtures("checkify_enabled")
def test_checkify_reports_concrete_values():
    model, invalid = make_gaussian(), jnp.asarray(NAN)
    error, _ = checkify.checkify(lambda: model.log_prob(invalid))()
    assert "x is not finite" in error.get()


@pytest.mark.parametrize(("setting", "reported"), [("", False), ("0", False), ("1", True)])
@pytest.mark.sweep
def test_reports_are_opt_in(setting, reported):
    code = "import jax, gaussjax as gj; print(bool(jax.make_jaxpr(gj.Diagonal)(-jax.numpy.ones(2)).effects))"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"GAUSSJAX_CHECKIFY": setting})
    assert output.split()[-1].decode() == str(reported)


@pytest.mark.slow
def test_invalid_dataset_is_confined_to_its_batch_element():
    fits = jax.jit(lambda x: gj.fit_factor_analysis(x, 1))(np.stack([X, replace_last_entry(np.nan), X * [1, 0]]))
    assert fits.converged.tolist() == [True, False, False]
    assert np.isfinite(fits.model.variance[0]).all() and np.isnan(fits.model.variance[1:]).all()


def test_error_message_gives_index_eigenvalues_and_remedy():
    with pytest.raises(
        ValueError, match=r"cov\[1\] is not pos.* eigenvalue is -1 .* largest of 3.*gj.Semidefinite\(cov\)"
    ):
        gj.Gaussian(ZERO, [EYE, [[1, 2], [2, 1]]])


SHAPES = [
    (lambda: gj.Gaussian(0.0, 1.0), r"gj.Gaussian\(\[mean\], \[\[variance\]\]\)"),
    (lambda: gj.Gaussian(np.zeros(3), EYE), "dimension 2"),
    (lambda: gj.Gaussian(np.zeros((3, 2)), np.stack([EYE] * 4)), "do not broadcast"),
    (lambda: gj.Gaussian(["a", "b"], EYE), "real numbers"),
    (lambda: gj.Gaussian([[1, 2], [3]], EYE), "rectangular"),
    (lambda: gj.LowRank(np.ones(3), 1), r"factor\[:, None\]"),
    (lambda: make_gaussian().log_prob(ZERO, [0, 1]), "boolean"),
    (lambda: make_gaussian().marginal([0, 0]), "repeated"),
    (lambda: make_gaussian().marginal([2]), "out of range"),
    (lambda: make_gaussian().marginal([True, False]), "condition_masked"),
    (lambda: make_gaussian().condition([0, 1], ZERO), "none is left"),
    (lambda: make_gaussian().condition([0], ZERO), "dimension 1"),
    (lambda: gj.kl_divergence(make_gaussian(), make_gaussian().marginal([0])), "must be equal"),
    (lambda: gj.LinearGaussian(np.ones((3, 2)), None, EYE), "3 outputs"),
    (lambda: gj.mle([1.0, 2.0, 3.0]), "reshape"),
    (lambda: gj.mle(X[:2]), "more rows than columns"),
    (lambda: gj.mle(X, "full"), "covariance class"),
    (lambda: gj.mle(X, gj.LowRank), "ppca"),
    (lambda: gj.mle(X, weights=np.ones(5)), "each of 6 rows"),
    (lambda: gj.ppca(X, 2), "rank must be below"),
    (lambda: gj.fit_factor_analysis(X, 2), "rank must be below"),
    (lambda: gj.fit_mixture(KEY, X, 7), "only 6 rows"),
    (lambda: gj.fit(make_gaussian(), X, batch_size=2), "key"),
    (lambda: gj.fit(gj.StudentT(3, ZERO, EYE), gj.Moments.from_data(X)), "needs the rows"),
    (lambda: gj.fit_missing(X * [1, np.nan]), r"column\[1\] is empty"),
    (lambda: gj.fit_mixture(KEY, X, 2, weights=-np.ones(6), num_starts=1), "negative"),
]


@pytest.mark.parametrize(("call", "message"), SHAPES)
@pytest.mark.sweep
def test_messages(call, message):
    with pytest.raises(ValueError, match=message):
        call()
