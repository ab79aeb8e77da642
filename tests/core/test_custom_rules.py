"""Second derivatives through `scan`, of the operations whose derivative comes from a rule alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("standard_promotion")

X = np.random.default_rng(0).standard_normal((20, 2))
COV, CHANGE = np.array([[2, 0.5], [0.5, 1]]), np.array([[1, 0.3], [0.3, -0.5]])
STANDARD = np.zeros(2), np.eye(2)

FUNCTIONS = {
    "Semidefinite": lambda t: gj.Gaussian(X[0], gj.Semidefinite(COV + t * CHANGE)).log_prob(X[1]),
    "Kronecker": lambda t: gj.Gaussian(X[0].repeat(2), gj.Kronecker(COV + t * CHANGE, COV, 0.5)).log_prob(np.ones(4)),
    "fit": lambda t: gj.fit(gj.Gaussian(*STANDARD), X + t * X[::-1] ** 2, tol=1e-9).model.log_prob(X[0]),
    "log_cdf": lambda t: gj.Gaussian(t * X[0], COV + t * CHANGE).log_cdf(X[1]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.sweep
def test_second_derivative_through_scan_and_vmap(name, x64):
    def run_scan(t):
        return jax.lax.scan(lambda carry, _: (FUNCTIONS[name](carry), None), t, length=1)[0]

    step = 1e-4
    points = 0.1 + step * jnp.array([0.0, -1.0, 1.0])
    slopes, curvatures = jax.jit(jax.vmap(lambda t: jax.jvp(jax.grad(run_scan), (t,), (1.0,))))(points)
    assert_close(curvatures[0], (slopes[2] - slopes[1]) / (2 * step), 1e-4)
