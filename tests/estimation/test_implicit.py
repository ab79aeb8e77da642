"""Derivatives of the iterative fits, against finite differences and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import KEY, assert_close

pytestmark = pytest.mark.usefixtures("standard_promotion")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 2)) @ RNG.normal(size=(2, 6)) + RNG.standard_t(5, (80, 6)) / 2
CLUSTERS = X[:, :3] + 4 * (np.arange(80) % 2)[:, None]
MASK = RNG.random(X.shape) > 0.2
HEYWOOD = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
STANDARD = np.zeros(6), np.eye(6)

# For each case: the data, and a fit of them and their weights.
FITS = {
    "fit_missing": (X, lambda x, w: gj.fit_missing(x, MASK, weights=w)),
    "fit_mixture": (CLUSTERS, lambda x, w: gj.fit_mixture(KEY, x, 2, weights=w, num_starts=1)),
    "mixture on its floor": (
        CLUSTERS,
        lambda x, w: gj.fit_mixture(KEY, x.at[::2, 0].set(-30), 2, weights=w, num_starts=2),
    ),
    "factor analysis": (X, lambda x, w: gj.fit_factor_analysis(x, 2, weights=w)),
    "masked factor analysis": (X, lambda x, w: gj.fit_factor_analysis(x, 2, weights=w, mask=MASK)),
    "Heywood case": (
        np.linalg.cholesky(HEYWOOD),
        lambda x, w: gj.fit_factor_analysis(gj.Moments(w.sum(), x[0], x @ x.T), 1),
    ),
    "StudentT": (X, lambda x, w: gj.fit(gj.StudentT(5, *STANDARD), x, weights=w)),
    "LowRank": (X, lambda x, w: gj.fit(gj.Gaussian(np.zeros(6), gj.LowRank(np.eye(6, 2), 1)), x, weights=w)),
    "Kronecker": (X, lambda x, w: gj.fit(gj.Gaussian(np.zeros(6), gj.Kronecker(np.eye(3), np.eye(2))), x, weights=w)),
    "log_prior": (
        X,
        lambda x, w: gj.fit(gj.Gaussian(*STANDARD), X, log_prior=lambda g: -w.sum() * jnp.sum((g.mean - x[0]) ** 2)),
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "fit_missing")) for name in FITS]
)
def test_gradients_match_finite_differences(name, x64, rng):
    data, fit = FITS[name]
    directions, points = (rng.normal(size=data.shape), rng.normal(size=len(data))), rng.normal(size=(3, data.shape[1]))

    def compute_loss(steps):
        result = fit(data + steps[0] * directions[0], 1 + steps[1] * directions[1])
        model = result.model
        return jnp.sum(model.variance**0.5 + model.mean * points) + result.log_likelihood / len(data)

    evaluate = jax.jit(jax.value_and_grad(compute_loss))
    size = 1e-6 if "floor" in name else 3e-3  # the floor comes from quantiles, which are only piecewise smooth
    expected = [(evaluate(step)[0] - evaluate(-step)[0]) / (2 * size) for step in size * np.eye(2)]
    assert_close(evaluate(np.zeros(2))[1], np.array(expected), 1e-3)


@pytest.mark.slow
def test_first_and_second_derivatives_equal_those_of_mle(x64, rng):
    direction = rng.normal(size=(80, 2))

    def differentiate(estimate):
        def compute_loss(t):
            return estimate(X[:, :2] + t * direction).log_prob(jnp.ones(2))

        return jax.jit(lambda t: jax.jvp(jax.grad(compute_loss), (t,), (1.0,)))(0.0)

    expected = differentiate(gj.mle)
    assert_close(differentiate(lambda x: gj.fit(gj.Gaussian(np.zeros(2), np.eye(2)), x).model), expected, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["StudentT", "factor analysis", "LowRank", "fit_mixture"])
def test_float32_gradients_with_many_rows(name):
    data, fit = FITS[name]

    def compute_gradient(dtype):
        weights = jnp.full(len(data), 1e4, dtype)
        return jax.jit(jax.grad(lambda x: fit(x, weights).model.log_prob(jnp.ones_like(x[0]))))(data.astype(dtype))

    with jax.enable_x64(True):
        expected = compute_gradient(np.float64)
    assert_close(compute_gradient(np.float32), expected, 2e-2)


@pytest.mark.slow
def test_a_float32_heywood_case_ends_on_its_floor(rng):
    """Otherwise its gradient would depend on where the fit stalled."""

    def compute_loss(x):
        fit = gj.fit_factor_analysis(x, 2)
        return fit.model.log_prob(jnp.ones(6)), fit.at_floor

    copies = X + 1e-5 * rng.normal(size=(12, *X.shape))
    gradients, at_floor = jax.jit(jax.vmap(jax.grad(compute_loss, has_aux=True)))(copies)
    assert at_floor.all()
    assert_close(gradients, np.broadcast_to(gradients[0], gradients.shape), 1e-2)


@pytest.mark.slow
def test_a_fit_that_did_not_converge_has_nan_gradients_alone():
    masks = np.stack([np.ones_like(MASK), MASK])[..., :2]

    @jax.jit
    def compute_gradient(x, tol):
        return jax.grad(lambda x: gj.fit_missing(x, masks, max_steps=5, tol=tol).model.mean.sum())(x)

    gradient = compute_gradient(np.stack([X[:, :2]] * 2), 1e-5)
    assert_close(gradient[0], np.full((80, 2), 1 / 80), 1e-3)
    assert np.isnan(gradient[1][masks[1]]).all()
    assert np.isfinite(compute_gradient(np.stack([X[:, :2]] * 2), 0.0)).all()
