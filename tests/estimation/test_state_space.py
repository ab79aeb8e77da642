import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from statsmodels.datasets import nile

import gaussjax as gj
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("standard_promotion")
NILE = nile.load().data[["volume"]].to_numpy()
PUBLISHED = np.array([15099, 1469.1])


def build_local_level(noise_variance, level_variance):
    steps = (gj.LinearGaussian([[1.0]], None, gj.Isotropic(v, 1)) for v in (level_variance, noise_variance))
    return gj.StateSpaceModel(gj.Gaussian([1000.0], [[1e12]]), *steps)


def fit_log_variances(start, y):
    return gj.fit_state_space(lambda logs: build_local_level(*jnp.exp(logs)), start, y)


@pytest.mark.slow
def test_nile_variances_from_any_start_under_vmap():
    starts = np.array([[0.0, 0], [10, 10], [-5, 12], [15, -8]])
    logs, fit = jax.vmap(fit_log_variances, (0, None))(starts, NILE)
    assert fit.converged.all() and fit.model.batch_shape == (4,)
    np.testing.assert_allclose(np.exp(logs), np.tile(PUBLISHED, (4, 1)), rtol=0.02)


@pytest.mark.slow
def test_parameters_in_any_units(x64):
    def build_model(parameters):
        return build_local_level((1e-3 * parameters["noise"]) ** 2, (1e4 * parameters["level"]) ** 2)

    parameters, fit = gj.fit_state_space(build_model, {"noise": 1e4, "level": 1e-2}, NILE)
    assert fit.converged
    np.testing.assert_allclose(
        (np.array([1e-3 * parameters["noise"], 1e4 * parameters["level"]])) ** 2, PUBLISHED, 1e-4
    )


@pytest.mark.slow
def test_gradient_in_the_series(x64, rng):
    direction = rng.standard_normal(NILE.shape)

    def compute_loss(t):
        logs, fit = fit_log_variances(jnp.full(2, 8.0), NILE + t * direction)
        return logs[1] + fit.log_likelihood / 100

    assert_close(jax.grad(compute_loss)(0.0), (compute_loss(0.5) - compute_loss(-0.5)), 1e-3)


@pytest.mark.slow
def test_a_start_that_is_not_a_model():
    with pytest.raises(ValueError, match="init_parameters gives a log-likelihood that is not finite"):
        gj.fit_state_space(lambda v: build_local_level(*v), np.array([-1.0, 1]), NILE, optax.sgd(0.1), max_steps=1)
