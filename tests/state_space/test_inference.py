"""Filters and smoothers against the joint Gaussian of all states, arbitrary precision and statsmodels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import KEY, STRUCTURES, assert_close, assert_published, covariance, gaussian, published
from tests.state_space import hard_models, reference

pytestmark = pytest.mark.usefixtures("standard_promotion")
slow = pytest.mark.slow
each_mode = pytest.mark.parametrize("parallel", [False, True])


def make_time_varying(rng, step_count, d=2, m=2):
    """The parameters of `reference.build_joint`."""
    return (
        rng.standard_normal(d), covariance(rng, d),
        0.6 * rng.standard_normal((step_count, d, d)), rng.standard_normal((step_count, d)),
        covariance(rng, d, (step_count,)),
        rng.standard_normal((step_count, m, d)), rng.standard_normal((step_count, m)), covariance(rng, m),
    )  # fmt: skip


def build_time_varying(mean, cov, transition, drift, process, emission, offset, noise):
    transition, emission = gj.LinearGaussian(transition, drift, process), gj.LinearGaussian(emission, offset, noise)
    return gj.StateSpaceModel(gj.Gaussian(mean, cov), transition, emission, time_varying=True)


def compute_expected(joint, y, mask):
    step_count = len(y)
    mean, cov, log_density = reference.condition_states(joint, y, mask)
    prefixes = [
        reference.condition_states(joint, y, mask & (np.arange(step_count) <= t)[:, None]) for t in range(len(y))
    ]
    means = np.stack([prefix[0][t] for t, prefix in enumerate(prefixes)])
    covs = np.stack([reference.get_diagonal_blocks(prefix[1], step_count)[t] for t, prefix in enumerate(prefixes)])
    return (means, covs), (mean, reference.get_diagonal_blocks(cov, step_count)), log_density


@functools.partial(jax.jit, static_argnums=3)
def infer(model, y, mask, parallel):
    states = model.filter(y, mask, parallel=parallel), model.smooth(y, mask, parallel=parallel)
    return *((g.mean, g.covariance_matrix) for g in states), model.log_likelihood(y, mask, parallel=parallel)


@pytest.mark.parametrize(
    "step_count, m, parallel",
    [
        (1, 2, True),
        (13, 2, False),
        (13, 2, True),
        pytest.param(7, 9, True, marks=slow),
        pytest.param(4, 1, True, marks=slow),
    ],
)
@pytest.mark.sweep
def test_time_varying_and_masked(step_count, m, parallel, rng):
    parameters = make_time_varying(rng, step_count, m=m)
    y, mask = rng.standard_normal((step_count, m)), rng.random((step_count, m)) > 0.3
    mask[1:2], mask[0, 0] = False, True
    expected = compute_expected(reference.build_joint(*parameters, step_count), y, mask)
    assert_close(infer(build_time_varying(*parameters), np.where(mask, y, np.nan), mask, parallel), expected, 1e-4)


@slow
@pytest.mark.parametrize("structure", [name for name in STRUCTURES if name != "Dense"])
def test_any_noise_structure(structure, rng):
    (initial, mean, cov), matrix = gaussian(structure, rng, 2), 0.6 * rng.standard_normal((2, 2))
    step, y, mask = gj.LinearGaussian(matrix, None, initial.cov), rng.standard_normal((5, 2)), np.eye(5, 2) == 0
    joint = reference.build_joint(mean, cov, matrix, 0 * mean, cov, matrix, 0 * mean, cov, 5)
    smoothed = gj.StateSpaceModel(initial, step, step).smooth(y, mask)
    assert_close((smoothed.mean, smoothed.covariance_matrix), compute_expected(joint, y, mask)[1], 1e-4)


@pytest.mark.parametrize("parallel", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize("name", hard_models.MODELS)
@pytest.mark.sweep
def test_hard_models_in_float32(name, parallel, rng):
    parameters, y = hard_models.simulate(name, 211, rng)
    mean, stddev, log_density = reference.smooth_exactly(*hard_models.get_matrices(**parameters), y)
    model = hard_models.build_model(**parameters)
    smoothed = model.smooth(y, parallel=parallel)
    # An exact state has no standard deviation to measure against, so it is held to 20 roundings of the state.
    unit = np.where(stddev < 1e-20, 1e-4 * np.abs(mean).max(), stddev)
    assert smoothed.dtype == np.float32
    assert np.max(np.abs(smoothed.mean - mean) / unit) < 0.02 and np.max(np.abs(smoothed.stddev - stddev) / unit) < 0.02
    assert abs(model.log_likelihood(y, parallel=parallel) - log_density) < 0.05


@pytest.mark.slow
def test_the_smoother_is_stable_with_no_process_noise():
    model = hard_models.build_model(**hard_models.simulate("contracting", 1, np.random.default_rng(0))[0])
    assert_close(model.smooth(np.cos(np.arange(60))[:, None]).mean[0], [0.45204, -0.08156])


@pytest.mark.parametrize(
    "name, parallel",
    [
        ("contracting, rotated", False),
        *(pytest.param(name, True, marks=slow) for name in ("contracting, rotated", "exact AR(2)", "unobservable")),
    ],
)
@pytest.mark.slow
def test_gradients_at_singular_roots(name, parallel, rng):
    parameters, y = hard_models.simulate(name, 70, rng)
    weights = rng.standard_normal((70, 2))
    directions = {key: rng.standard_normal(parameters[key].shape) for key in ("mean", "transition", "emission")}

    def perturb(t):
        return parameters | {key: parameters[key] + t * direction for key, direction in directions.items()}

    def compute_outputs(t):
        model = hard_models.build_model(**perturb(t))
        return model.log_likelihood(y, parallel=parallel), jnp.sum(weights * model.smooth(y, parallel=parallel).mean)

    def compute_exactly(t):
        mean, _, log_density = reference.smooth_exactly(*hard_models.get_matrices(**perturb(np.float64(t))), y)
        return np.array([log_density, np.sum(weights * mean)])

    expected = (compute_exactly(1e-7) - compute_exactly(-1e-7)) / 2e-7
    assert_close(jax.jit(jax.jacrev(compute_outputs))(0.0), tuple(expected), 1e-3)


@slow
@pytest.mark.parametrize("d, m, parallel", [(2, 1, False), (2, 9, False), (2, 1, True), (4, 1, True)])
def test_second_derivatives(d, m, parallel, x64, rng):
    parameters, directions = make_time_varying(rng, 6, d, m), make_time_varying(rng, 6, d, m)
    y, mask = rng.standard_normal((6, m)), np.ones((6, m), bool)

    def compute_log_likelihood(t):
        return build_time_varying(*(p + t * v for p, v in zip(parameters, directions, strict=True))).log_likelihood(
            y, parallel=parallel
        )

    low, middle, high = (
        reference.condition_states(
            reference.build_joint(*(p + t * v for p, v in zip(parameters, directions, strict=True)), 6), y, mask
        )[2]
        for t in (-1e-4, 0, 1e-4)
    )
    actual = jax.jit(lambda t: jax.jvp(jax.grad(compute_log_likelihood), (t,), (1.0,)))(0.0)
    assert_close(actual, ((high - low) / 2e-4, (high - 2 * middle + low) / 1e-8), 1e-5)


@pytest.mark.slow
def test_batches_share_covariances_and_confine_nan(rng):
    parameters, y = hard_models.simulate("baseline", 9, rng)
    model, series = hard_models.build_model(**parameters), np.stack([y, 2 * y, y * np.nan])
    filtered = jax.jit(model.filter)(series)
    assert filtered.batch_shape == (3, 9) and filtered.cov.batch_shape == (1, 9)
    assert_close(filtered.mean[:2], np.stack([model.filter(y).mean, 2 * model.filter(y).mean]))
    assert np.isnan(filtered.mean[2]).all() and np.isfinite(filtered.variance).all()
    models = jax.vmap(lambda scale: hard_models.build_model(**parameters | {"cov": scale * jnp.eye(4)}))(
        jnp.array([9.0, 1])
    )
    assert_close(models.log_likelihood(series[:2, None])[0, 1], model.log_likelihood(y))


@each_mode
@pytest.mark.sweep
def test_log_likelihood_stores_no_covariances(parallel):
    step = gj.LinearGaussian(0.5 * np.eye(16), None, np.eye(16))
    model = gj.StateSpaceModel(step(np.zeros(16)), step, gj.LinearGaussian(np.eye(1, 16), None, [[1]]))
    y = jax.ShapeDtypeStruct((10**6, 1), np.float32)
    program = jax.jit(functools.partial(model.log_likelihood, parallel=parallel)).lower(y).compile()
    assert program.memory_analysis().temp_size_in_bytes < 10**6 * 16 * 4


def test_forecasts_and_samples(rng):
    parameters, y = make_time_varying(rng, 6), rng.standard_normal((6, 2))
    joint, model, mask = reference.build_joint(*parameters, 6), build_time_varying(*parameters), np.tri(6, 2, -4) == 0
    mask[4:] = False
    mean, cov, _ = reference.condition_states(joint, y, mask)
    emission, offset, noise = parameters[5][4:], parameters[6][4:], parameters[7]
    forecast = model.forecast(y[:4], 2)
    assert_close(forecast.mean, (emission @ mean[4:, :, None])[..., 0] + offset)
    assert_close(forecast.covariance_matrix, emission @ reference.get_diagonal_blocks(cov, 6)[4:] @ emission.mT + noise)
    paths = np.asarray(model.sample_posterior(KEY, y, mask, 40_000)).reshape(-1, 12)
    assert_close((paths.mean(0), np.cov(paths.T)), (mean.ravel(), cov), 0.03)
    states, observations = (np.asarray(x).reshape(-1, 12) for x in model.sample(KEY, 6, 40_000))
    assert_close((states.mean(0), observations.mean(0)), (joint[0], joint[2]), 0.03)
    assert_close(np.cov(states.T, observations.T), np.block([[joint[1], joint[3]], [joint[3].T, joint[4]]]), 0.03)


@slow
def test_redundant_exact_sensors(rng):
    """One sensor reads a constant combination exactly at every step, and another has noise."""
    emission, y = np.array([[0.3, 0.7], [1, 0]]), np.stack([np.ones(200), rng.standard_normal(200)], -1)
    model = gj.StateSpaceModel(
        gj.Gaussian(np.zeros(2), np.eye(2)),
        gj.LinearGaussian(np.eye(2), None, gj.Isotropic(0, 2)),
        gj.LinearGaussian(emission, None, gj.Semidefinite(np.diag([0, 1]))),
    )
    mask = np.stack([np.arange(200) == 0, np.ones(200, bool)], -1)
    zero = np.zeros(2)
    joint = reference.build_joint(zero, np.eye(2), np.eye(2), zero, 0 * np.eye(2), emission, zero, np.diag([0, 1]), 200)
    mean, _, log_density = reference.condition_states(joint, y, mask)
    assert_close((model.smooth(y).mean, model.log_likelihood(y)), (mean, log_density), 1e-4)
    y[17, 0] = 2
    assert model.log_likelihood(y) == -np.inf
    with pytest.raises(ValueError, match=r"y\[17\] is off the support"):
        model.filter(y)


def test_bad_input_names_the_argument_and_the_time(rng):
    parameters = make_time_varying(rng, 5)
    model, y = build_time_varying(*parameters), np.zeros((5, 2))
    constant, exact = (gj.LinearGaussian([[scale]], None, gj.Isotropic(0, 1)) for scale in (1, 3))
    for call, message in [
        (lambda: model.filter(y[:4]), "transition has 5 time steps, but y has 4"),
        (lambda: model.forecast(y, 2), "transition has 5 time steps, but y has 5 and num_steps is 2"),
        (lambda: model.smooth(y[:, :1]), "y must have dimension 2"),
        (lambda: model.log_likelihood(np.where(np.eye(5, 2, -3), np.nan, y)), r"y\[3, 0\] is not finite"),
        (lambda: model.log_likelihood(y + 1e8 + 1), "jax_enable_x64"),
        (lambda: build_time_varying(*parameters[:5], parameters[5][:3], None, np.eye(2)), "emission has 3"),
        (lambda: gj.StateSpaceModel(model.initial, constant, model.emission), r"transition must .* shape \(2, 2\)"),
        (lambda: gj.StateSpaceModel(gj.Gaussian([0], [[1]]), constant, exact).filter([[1], [2]]), r"y\[1\] .* support"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_nile_against_published_values(x64):
    nile, answers = published("nile")
    steps = (gj.LinearGaussian([[1.0]], None, [[variance]]) for variance in (1469.1, 15099.0))
    model = gj.StateSpaceModel(gj.Gaussian([0.0], [[1e7]]), *steps)
    for prefix, column in (("", "flow"), ("gaps_", "flow_with_gaps")):
        y = nile[[column]].to_numpy(float)
        assert_published(model.log_likelihood(y, ~np.isnan(y)), answers[prefix + "loglik_all_observations"])
        levels = model.smooth(y, ~np.isnan(y))[np.array(answers["smoothed_level"]["years"]) - 1871]
        assert_published(levels.mean[:, 0], answers[prefix + "smoothed_level"])
        assert_published(levels.variance[:, 0], answers[prefix + "smoothed_level_variance"])


@slow
@each_mode
def test_co2_in_float32_against_statsmodels(parallel):
    from statsmodels.datasets import co2
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y = co2.load().data.to_numpy()
    peer = UnobservedComponents(y, "local linear trend", freq_seasonal=[{"period": 52.18, "harmonics": 2}])
    peer.ssm.initialize_known(np.zeros(6), 1e6 * np.eye(6))
    peer.loglikelihood_burn = 0
    expected = peer.smooth([0.08, 0.01, 1e-7, 1e-5])
    model = gj.StateSpaceModel(
        gj.Gaussian(np.zeros(6), gj.Isotropic(1e6, 6)),
        gj.LinearGaussian(peer["transition"], None, gj.Diagonal(np.diag(peer["state_cov"]))),
        gj.LinearGaussian(peer["design"], None, peer["obs_cov"]),
    )
    smoothed = model.smooth(y, ~np.isnan(y), parallel=parallel)
    assert np.max(np.abs(smoothed.mean - expected.smoothed_state.T) / smoothed.stddev) < 0.02
    assert abs(model.log_likelihood(y, ~np.isnan(y), parallel=parallel) - expected.llf) < 0.05
