"""Valid calls work under JAX's other settings. Strict dtype and rank promotion hold in the whole suite."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from gaussjax import linalg
from tests import catalogue
from tests.helpers import KEY, assert_close, covariance, each_structure, with_gradient


@pytest.mark.slow
def test_debug_nans(rng):
    cov, x = jnp.asarray(covariance(rng, 3)), np.array([1, np.nan, 2])
    with jax.debug_nans(True):
        assert np.isfinite(gj.Gaussian(np.zeros(3), cov).impute(x)).all()
        for name in ("Dense", "Diagonal", "LowRank"):

            def compute_loss(cov, name=name):
                g = gj.Gaussian(np.zeros(3), catalogue.make_covariance_builders(cov)[name]())
                return g.log_prob(x, np.isfinite(x)) + g.condition([1], [0.5]).entropy()

            assert np.isfinite(jax.grad(compute_loss)(cov)).all()
        assert gj.fit_missing(rng.standard_normal((20, 2))).converged


@each_structure
@pytest.mark.slow
def test_export_with_a_symbolic_batch_size(structure, rng):
    def run(x, cov):
        g = gj.Gaussian(x / 2, catalogue.make_covariance_builders(cov)[structure]())
        shared = gj.Gaussian(np.zeros(3), catalogue.make_covariance_builders(cov[0])[structure]())
        mixture = gj.Mixture([1, 2], shared.broadcast_to((2,)))
        sensor = gj.LinearGaussian(np.ones((1, 3)), None, [[1]])
        return (
            g.log_prob(x), g.log_prob(x, x > 0), g.sample(KEY), g.condition([1], x[:, :1]).mean,
            sensor.posterior(g, x[:, :1]).variance, mixture.log_prob(x), shared.log_likelihood(x),
            gj.Moments.from_data(x).covariance,
        )  # fmt: skip

    (n,) = jax.export.symbolic_shape("n")
    specs = jax.ShapeDtypeStruct((n, 3), np.float32), jax.ShapeDtypeStruct((n, 3, 3), np.float32)
    jax.eval_shape(with_gradient(run), *specs)
    exported = jax.export.export(jax.jit(run))(*specs)
    if structure == "Dense":
        args = rng.standard_normal((5, 3)).astype(np.float32), covariance(rng, 3, (5,)).astype(np.float32)
        assert_close(exported.call(*args), jax.jit(run)(*args))
    assert exported.out_avals[0].shape == (n,)


@pytest.mark.skipif(not hasattr(jax.config, "jax_random_normal_mode"), reason="this JAX has one mode")
def test_samples_follow_the_normal_mode():
    jax.config.update("jax_random_normal_mode", "highest")
    try:
        actual = gj.Gaussian([0], gj.Diagonal([1])).sample(KEY, (999,))
        np.testing.assert_array_equal(actual, jax.random.normal(KEY, (999, 1)))
    finally:
        jax.config.update("jax_random_normal_mode", "low")


def test_key_reuse_is_detected():
    def draw_twice(key):
        return [linalg.draw(jax.random.normal, key, (999,), jnp.float32) for _ in range(2)]

    with jax.debug_key_reuse(True), pytest.raises(jax.errors.KeyReuseError):
        jax.jit(draw_twice)(jax.random.key(0))
