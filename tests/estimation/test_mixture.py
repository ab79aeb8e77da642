import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.mixture import GaussianMixture

import gaussjax as gj
from tests.helpers import KEY, assert_close, moments, published

IRIS = load_iris().data


@pytest.mark.parametrize(
    ("name", "structure", "tied"),
    [
        ("full", gj.Dense, False),
        ("tied", gj.Dense, True),
        ("diag", gj.Diagonal, False),
        ("tied_diag", gj.Diagonal, True),
    ],
)
@pytest.mark.slow
def test_old_faithful_for_every_key(name, structure, tied):
    faithful, answers = published("faithful")
    expected = answers[f"loglik_k2_{name}"]
    for seed in range(20):
        fit = gj.fit_mixture(jax.random.key(seed), faithful, 2, structure, tied=tied)
        assert (
            fit.converged and abs(fit.log_likelihood - expected["value"]) < expected["atol"] + 3e-4
        )  # float32's spacing


@pytest.mark.parametrize(("load", "k"), [(load_iris, 3), (load_wine, 3), (load_digits, 10)])
@pytest.mark.slow
def test_at_least_as_likely_as_scikit_learns_defaults(load, k):
    x = load().data
    x = stats.zscore(x[:, x.std(0) > 0])
    peer = GaussianMixture(k, random_state=0).fit(x).score(x)
    assert gj.fit_mixture(KEY, x, k).log_likelihood / len(x) > peer - 1e-5


@pytest.mark.parametrize(("kind", "structure"), [("full", gj.Dense), ("spherical", gj.Isotropic)])
@pytest.mark.slow
def test_unaccelerated_em_matches_scikit_learn_over_many_tiles(kind, structure, rng):
    means = 2 * rng.standard_normal((3, 10))
    x = means[rng.integers(3, size=40_001)] + 2 * rng.standard_normal((40_001, 10))
    cov, precisions = (
        (gj.Isotropic(np.ones(3), 10), np.ones(3)) if kind == "spherical" else (np.tile(np.eye(10), (3, 1, 1)),) * 2
    )
    with warnings.catch_warnings(action="ignore"):
        peer = GaussianMixture(3, covariance_type=kind, tol=0, max_iter=6, reg_covar=0)
        peer.set_params(weights_init=np.ones(3) / 3, means_init=means + 1, precisions_init=precisions).fit(x)
        fit = gj.fit_mixture(
            KEY, x, 3, structure, init=gj.Mixture(np.ones(3), gj.Gaussian(means + 1, cov)), max_steps=6, tol=0
        )
    assert_close((fit.model.weights, fit.model.components.mean), (peer.weights_, peer.means_))
    assert_close(fit.log_likelihood, peer.score(x) * len(x))


@pytest.mark.parametrize("options", [{}, {"rank": 1}, {"mask": np.random.default_rng(0).random((150, 4)) > 0.15}])
@pytest.mark.slow
def test_gradient_ascent_does_not_improve_the_em_fit(options):
    fit = gj.fit_mixture(KEY, IRIS, 2, num_starts=3, **options)
    p = gj.parameterize(fit.model)
    perturbed = p(0.05 * jax.random.normal(KEY, (p.size,)))
    with warnings.catch_warnings(action="ignore", category=gj.ConvergenceWarning):
        direct = gj.fit(perturbed, IRIS, mask=options.get("mask"), max_steps=300)
    assert fit.converged and abs(fit.log_likelihood - direct.log_likelihood) < 0.02


@pytest.mark.slow
def test_frequency_weights_in_a_batch_of_fits(rng):
    x, counts = IRIS[:, 2:], rng.integers(1, 4, (2, 150))
    fits = gj.fit_mixture(KEY, x, 2, weights=counts, num_starts=2)
    peer = GaussianMixture(2, tol=1e-9, reg_covar=0, random_state=0).fit(np.repeat(x, counts[1], 0))
    assert_close(fits.log_likelihood[1], counts[1] @ peer.score_samples(x))


@pytest.mark.slow
def test_an_empty_component_gives_no_nan():
    init = gj.Mixture([1, 1], gj.Gaussian([[5, 3], [1e4, 1e4]], np.tile(np.eye(2), (2, 1, 1))))
    fit = gj.fit_mixture(KEY, IRIS[:, :2], 2, init=init)
    assert_close(moments(fit.model), moments(gj.mle(IRIS[:, :2])))


@pytest.mark.slow
def test_non_degenerate_start_is_preferred_to_one_at_the_variance_floor(rng):
    x = np.concatenate([rng.standard_normal(60) - 3, rng.standard_normal(60) + 3, [9, 9]])[:, None]
    collapsed = gj.fit_mixture(KEY, x, 2, init=gj.Mixture([1, 1], gj.Gaussian([[0], [9]], [[[9]], [[0.01]]])))
    fit = gj.fit_mixture(KEY, x, 2)
    assert collapsed.at_floor and not fit.at_floor


@pytest.mark.slow
def test_memory_is_bounded_for_a_million_rows():
    program = jax.jit(lambda x: gj.fit_mixture(KEY, x, 32)).lower(jax.ShapeDtypeStruct((1_000_000, 32), jnp.float32))
    assert program.compile().memory_analysis().temp_size_in_bytes < 1e9
