import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from gaussjax.distributions.gamma import sample_log_gamma
from tests.helpers import KEY


@pytest.mark.usefixtures("standard_promotion")  # it calls the sampler outside an operation
@pytest.mark.sweep
def test_log_gamma_sample_distribution_and_gradient(dtype):
    a = jnp.array([1e-3, 0.4, 1, 4.5, 50, np.nan], dtype)
    samples, gradients = jax.jit(lambda a: jax.jvp(lambda a: sample_log_gamma(KEY, a, (50_000, 6)), [a], [a**0]))(a)
    assert np.isnan(samples[:, -1]).all()
    a = np.asarray(a[:-1], float)
    for concentration, column in zip(a, np.asarray(samples, float).T, strict=False):
        assert stats.kstest(column, stats.loggamma(concentration).cdf).pvalue > 0.01
    np.testing.assert_allclose(gradients[:, :-1].mean(0), special.polygamma(1, a), rtol=0.02)  # E log x is ψ(a)
