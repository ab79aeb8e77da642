import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import assert_close, covariance, gaussian

pytestmark = pytest.mark.usefixtures("standard_promotion")
each_method = pytest.mark.parametrize("method", ["taylor", "cubature", "gauss_hermite"])


@each_method
@pytest.mark.sweep
def test_an_affine_function_is_exact(method, rng):
    matrix, offset, noise = rng.standard_normal((2, 3)), rng.standard_normal(2), covariance(rng, 2)
    g = gaussian("LowRank", rng, 3, (2,))[0]
    model = gj.linearize(lambda x: matrix @ x + offset, g, noise, method=method)[1]
    assert_close((model.matrix, model.offset, model.noise.matrix), (matrix, offset, noise))
    assert not gj.linearize(lambda x: matrix @ x + offset, g, method=method).noise.matrix.any()


def test_log_normal_moments_and_their_gradient(x64):
    def compute_moments(variance):
        g = gj.Gaussian(jnp.array([0.5]), variance[None, None])
        predicted = gj.linearize(jnp.exp, g, [[0.1]], method="gauss_hermite").predict(g)
        return predicted.mean[0], predicted.variance[0]

    mean, v = np.exp(0.6), np.exp(0.2)
    assert_close(compute_moments(jnp.asarray(0.2)), (mean, (v - 1) * mean**2 + 0.1), 1e-8)
    assert_close(jax.jacrev(compute_moments)(0.2), (mean / 2, (2 * v - 1) * mean**2), 1e-7)


@pytest.mark.parametrize(
    "function, options, message",
    [
        (jnp.sum, {}, "must return one vector"),
        (jnp.log, {}, "function is not finite"),
        (jnp.sin, {"noise": np.eye(3)}, "noise has dimension 3"),
        (jnp.sin, {"method": "unscented"}, "method must be one of"),
    ],
)
def test_errors(function, options, message):
    with pytest.raises(ValueError, match=message):
        gj.linearize(function, gj.Gaussian(np.zeros(2), np.eye(2)), **options)
