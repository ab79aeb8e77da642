import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm

import gaussjax as gj
from tests.helpers import assert_close, covariance, moments


@pytest.mark.sweep
def test_exact_on_a_gaussian_in_any_units(dtype, rng):
    scales, cov = np.array([1e-4, 1, 1e4]), covariance(rng, 3)
    approximation = gj.laplace(gj.Gaussian(scales, cov * scales * scales[:, None]).log_prob, np.zeros((2, 3)))[1]
    assert_close(moments(approximation.affine(np.diag(1 / scales))), (np.ones(3), cov))


def test_standard_errors_equal_statsmodels(x64):
    data = sm.datasets.spector.load()
    x, y = sm.add_constant(data.exog).to_numpy(), data.endog.to_numpy()
    g = gj.laplace(lambda w: jax.nn.log_sigmoid((2 * y - 1) * (x @ w)).sum(), np.full(4, 3.0))
    peer = sm.Logit(y, x).fit(disp=0)
    assert_close((g.mean, g.stddev), (peer.params, peer.bse), 1e-7)


def test_differentiable_in_closure_variables(x64):
    def mode_and_variance(a):  # of the log of a gamma variable: log a and 1 / a
        g = gj.laplace(lambda t: a * t[0] - jnp.exp(t[0]), [0.0])
        return jnp.concatenate([g.mean, g.variance])

    assert_close(jax.jacrev(mode_and_variance)(3.0), [1 / 3, -1 / 9])


@pytest.mark.parametrize(
    "density", [lambda v: v[0] ** 2 - v[1] ** 2, lambda v: -(v.sum() ** 2), lambda v: -jnp.exp(-v[0]) - v[1] ** 2],
    ids=["saddle", "ridge", "plateau"],
)  # fmt: skip
@pytest.mark.sweep
def test_no_maximum(density):
    with pytest.raises(ValueError, match="does not lead to a maximum"):
        gj.laplace(density, [0.0, 1.0])
