"""`converged` means a local maximum, and a mixture's variance floor does not determine its clusters."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats
from sklearn.datasets import load_iris

import gaussjax as gj
from gaussjax.estimation.em import Estimate, run_em
from gaussjax.estimation.loop import Stopping
from tests.helpers import KEY, assert_close

IRIS = load_iris().data
NORMAL_QUANTILES = stats.norm.ppf((np.arange(50) + 0.5) / 50)
STUDENT_ROWS = stats.multivariate_t([0, 0], np.eye(2), df=4, seed=2).rvs(2000) + 300
ZERO_FACTORS = gj.Gaussian(np.zeros(4), gj.LowRank(np.zeros((4, 2)), np.ones(4)))
ignore_convergence_warning = pytest.mark.filterwarnings("ignore::gaussjax.ConvergenceWarning")
slow = pytest.mark.slow


def get_sorted_moments(fit):
    components = fit.model.components
    order = np.argsort(components.mean[:, 0])
    return np.asarray(components.mean)[order, 0], np.asarray(components.variance)[order, 0]


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"structure": gj.Diagonal}, marks=slow), pytest.param({"structure": gj.Precision}, marks=slow)],
)
@pytest.mark.slow
def test_a_cluster_that_is_constant_in_a_column(options):
    x, labels = np.random.default_rng(0).normal(size=(900, 2)), np.arange(900) % 3
    x[:, 0] += 20 * labels
    x[labels == 1, 1] = 0
    for seed in range(5):
        fit = gj.fit_mixture(jax.random.key(seed), x, 3, **options)
        assert fit.converged and fit.at_floor
        assert_close(get_sorted_moments(fit)[0], [x[labels == label, 0].mean() for label in range(3)])


def test_an_outlier_does_not_merge_clusters():
    for outlier in (99999, 1e3, 1e9):
        x = np.concatenate([NORMAL_QUANTILES, NORMAL_QUANTILES + 8, [outlier]])[:, None]
        fit = gj.fit_mixture(KEY, x, 3)
        means, variances = get_sorted_moments(fit)
        assert fit.converged
        np.testing.assert_allclose(means, [0, 8, outlier], rtol=1e-6, atol=1e-3)
        np.testing.assert_allclose(variances[:2], 0.975, atol=1e-3)
    for distance in (1e3, 1e4):
        x = np.concatenate([NORMAL_QUANTILES, NORMAL_QUANTILES + distance, [-distance]])[:, None]
        np.testing.assert_allclose(get_sorted_moments(gj.fit_mixture(KEY, x, 3))[1][1:], 0.975, atol=1e-3)


@slow
@pytest.mark.parametrize("options", [{}, {"structure": gj.Isotropic}, {"tied": True}, {"rank": 1}])
def test_an_outlier_among_masked_and_weighted_rows(options, rng):
    x = rng.standard_normal((1001, 3))
    x[500:, 0] += 10
    x[-1] = 99999
    mask = (rng.random(x.shape) > 0.2) | (np.arange(1001) == 1000)[:, None]
    fit = gj.fit_mixture(KEY, np.where(mask, x, np.nan), 3, mask=mask, weights=rng.integers(1, 4, 1001), **options)
    np.testing.assert_allclose(get_sorted_moments(fit)[0], [0, 10, 99999], atol=0.2)


@pytest.mark.slow
def test_iris_reaches_the_known_optimum():
    for seed in range(10):
        fit = gj.fit_mixture(jax.random.key(seed), IRIS, 3)
        assert fit.converged and not fit.at_floor and abs(fit.log_likelihood + 180.2) < 0.05


def test_identical_components_are_separated():
    x = np.concatenate([NORMAL_QUANTILES, NORMAL_QUANTILES + 8])[:, None]
    for mean, offset, variance in [(4, 0, 17), (0, 0, 1), (100, 1e-4, 1), (0, 1, 1e6)]:
        init = gj.Mixture([1, 1], gj.Gaussian([[mean], [mean + offset]], np.full((2, 1, 1), variance, float)))
        fit = gj.fit_mixture(KEY, x, 2, init=init)
        assert fit.converged
        np.testing.assert_allclose(get_sorted_moments(fit)[0], [0, 8], atol=1e-3)


def test_a_pruned_run_is_not_converged():
    def improve(model):
        return -jnp.sum(model.mean**2), Estimate(gj.Gaussian(0.9 * model.mean, model.cov), jnp.asarray(False))

    stopping = Stopping.from_options(100, None, False, jnp.float32)
    fit = run_em(
        improve, gj.Gaussian([1.0], gj.Diagonal([1.0])), stopping, get_pruning_target=lambda *_: jnp.asarray(1e3)
    )
    assert fit.steps < 5 and not fit.converged


@pytest.mark.slow
def test_dof_converges_from_a_large_initial_value():
    for dof in (5, 1e9, 1e25):
        fit = gj.fit(gj.StudentT(dof, np.zeros(2), np.eye(2)), STUDENT_ROWS)
        assert fit.converged and abs(fit.model.dof - 3.78) < 0.01 and abs(fit.log_likelihood + 6723) < 1
        assert_close(fit.history[fit.steps - 1], fit.log_likelihood)


@pytest.mark.parametrize("options", [{}, pytest.param({"tol": 0, "max_steps": 400}, marks=slow)])
@pytest.mark.slow
def test_zero_factors_leave_their_saddle_point(options):
    fit = gj.fit(ZERO_FACTORS, IRIS, **options)
    assert fit.converged and fit.log_likelihood > gj.fit_factor_analysis(IRIS, 2).log_likelihood - 0.1 > -405
    assert fit.steps == options.get("max_steps", fit.steps)


@slow
@ignore_convergence_warning
def test_mini_batches_do_not_converge_at_a_saddle_point():
    fit = gj.fit(ZERO_FACTORS, IRIS, batch_size=128, key=KEY)
    assert not fit.converged or fit.log_likelihood > -405


@ignore_convergence_warning
def test_a_stalled_optimizer_is_not_converged():
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 150))
    fit = gj.fit(gj.Gaussian(np.zeros(4), np.eye(4)), IRIS, optimizer, tol=1e-2)
    assert not fit.converged or abs(fit.log_likelihood + 379.9) < 0.1


@ignore_convergence_warning
@pytest.mark.parametrize("family", ["student", pytest.param("low_rank", marks=slow)])
def test_a_converged_fit_is_not_improved_by_a_perturbed_restart(family):
    converged_count = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        if family == "student":
            x = stats.multivariate_t([0, 0], np.eye(2), df=rng.uniform(2, 10), seed=seed).rvs(2000)
            init = gj.StudentT(10 ** rng.uniform(0, 6), np.zeros(2), np.eye(2))
        else:
            x, init = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 4)) + rng.normal(size=(150, 4)), ZERO_FACTORS
        x = (x + rng.uniform(-300, 300)) * 10 ** rng.uniform(-2, 2)
        fit = gj.fit(init, x)
        coordinates = gj.parameterize(fit.model)
        restart = gj.fit(coordinates(0.1 * rng.standard_normal(coordinates.size)), x)
        assert not fit.converged or restart.log_likelihood < fit.log_likelihood + 1e-3 * len(x), seed
        converged_count += int(fit.converged)
    assert converged_count >= 10


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.contrib.scale_by_muon(),
        optax.contrib.sophia(0.05),
        optax.masked(optax.adam(0.05), {"mean": True}),
        optax.partition({"a": optax.adam(0.05)}, {"mean": "a"}),
        optax.adam,
    ],
)
def test_an_unsupported_optimizer_is_rejected(optimizer):
    with pytest.raises(ValueError, match="optimizer (cannot update a flat vector|must be an optax optimiser)"):
        gj.fit(gj.Gaussian(np.zeros(4), np.eye(4)), IRIS, optimizer)


@pytest.mark.parametrize("name", ["missing", pytest.param("mixture", marks=slow), pytest.param("factor", marks=slow)])
@pytest.mark.slow
def test_forward_derivatives_match_finite_differences(name, x64, rng):
    x = rng.normal(size=(60, 3)) + 3 * (np.arange(60) % 2)[:, None]
    direction, mask = rng.normal(size=x.shape), rng.random(x.shape) > 0.2
    fit = {
        "missing": lambda x: gj.fit_missing(x, mask),
        "mixture": lambda x: gj.fit_mixture(KEY, x, 2, num_starts=1),
        "factor": lambda x: gj.fit_factor_analysis(x, 1),
    }[name]

    def compute_log_prob(step):
        return fit(x + step * direction).model.log_prob(x[:4])

    expected = (compute_log_prob(1e-3) - compute_log_prob(-1e-3)) / 2e-3
    assert_close(jax.jacfwd(compute_log_prob)(0.0), expected, 1e-3)


@pytest.mark.slow
def test_the_derivative_of_a_floored_covariance(x64, rng):
    root, direction = rng.normal(size=(2, 4, 2))

    def compute_lower(step):
        perturbed = root + step * direction
        return gj.Dense.from_floored_scatter(perturbed @ perturbed.T, (1 + step) * jnp.array([0.01, 0.02, 0.03, 0.04]))[
            0
        ].lower

    expected = (compute_lower(1e-6) - compute_lower(-1e-6)) / 2e-6
    assert_close(jax.jacfwd(compute_lower)(0.0), expected, 1e-6)


@pytest.mark.slow
def test_history_has_no_nan_under_debug_nans():
    init = gj.Gaussian(np.zeros(4), gj.Diagonal(np.ones(4)))
    assert np.isnan(gj.fit(init, IRIS).history[-1])
    with jax.debug_nans(True):
        fit = gj.fit(init, IRIS)
    assert (fit.history[fit.steps :] == fit.history[fit.steps - 1]).all()
