"""Box probabilities against Owen's T function, one-factor quadrature and polygon quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from gaussjax.distributions import box
from tests.test_export import assert_portable


def make_factor_root(loadings):
    """Unit rows with correlations loadings[i] * loadings[j]."""
    loadings = np.asarray(loadings, float)
    residual = np.sqrt(1 - loadings**2)[..., None] * np.eye(loadings.shape[-1])
    return np.concatenate([loadings[..., None], residual], -1)


def make_pair_root(correlation):
    correlation = np.asarray(correlation, float)
    entries = [np.ones_like(correlation), 0 * correlation, correlation, np.sqrt(1 - correlation**2)]
    return np.stack(entries, -1).reshape(*correlation.shape, 2, 2)


def compute_log_mass(lower, upper):
    lower, upper = np.where(lower > 0, -upper, lower), np.where(lower > 0, -lower, upper)
    with np.errstate(all="ignore"):
        log_mass = special.log_ndtr(upper) + np.log(-np.expm1(special.log_ndtr(lower) - special.log_ndtr(upper)))
    return np.where(upper > lower, log_mass, -np.inf)


def integrate_log_concave(log_integrand, radius=300.0):
    """The trapezoidal rule on a grid that is refined to the integrand's effective support."""
    start, stop = -radius, radius
    for _ in range(3):
        grid = np.linspace(start, stop, 4001)
        terms = stats.norm.logpdf(grid) + log_integrand(grid[:, None])
        support = np.flatnonzero(terms >= terms.max() - 30)
        start, stop = grid[max(support[0] - 1, 0)], grid[min(support[-1] + 1, 4000)]
    return special.logsumexp(terms) + np.log(grid[1] - grid[0])


def integrate_one_factor(loadings, lower, upper):
    stddev = np.sqrt(1 - loadings**2)
    return integrate_log_concave(
        lambda t: compute_log_mass((lower - loadings * t) / stddev, (upper - loadings * t) / stddev).sum(-1)
    )


def integrate_polygon(root, lower, upper):
    def compute_log_integrand(t):
        ends = np.stack([lower - root[:, 0] * t, upper - root[:, 0] * t]) / root[:, 1]
        return compute_log_mass(ends.min(0).max(-1), ends.max(0).min(-1))

    return integrate_log_concave(compute_log_integrand)


def compute_owen_cdf(h, k, correlation):
    stddev = np.sqrt(1 - correlation**2)
    terms = [special.ndtr(a) / 2 - special.owens_t(a, (b / a - correlation) / stddev) for a, b in [(h, k), (k, h)]]
    return sum(terms) - (h * k < 0) / 2


def differentiate_numerically(function, x, step=1e-5):
    return np.array([function(x + step * e) - function(x - step * e) for e in np.eye(len(x))]) / (2 * step)


def evaluate_with_gradient(function, root, lower, upper):
    """The values, and their gradients in `root` and `upper`."""

    def sum_values(root, upper):
        values = function(root, lower, upper)
        return values.sum(), values

    gradients, values = jax.jit(jax.grad(sum_values, (0, 1), has_aux=True))(root, upper)
    return jax.tree.map(np.asarray, (values, *gradients))


def test_one_dimension_in_both_tails(dtype):
    lower = np.array([-np.inf, -np.inf, 30, -1, 1e-6, -np.inf, -12.0])
    upper = np.array([-1000, -40, np.inf, 2, 2e-6, 5, -11.5])
    values, _, gradients = evaluate_with_gradient(
        box.log_box_probability, np.ones((1, 1)), lower[:, None], upper[:, None]
    )
    expected = compute_log_mass(lower, upper)
    np.testing.assert_allclose(values, expected, rtol=1e-5)
    np.testing.assert_allclose(gradients[:, 0], np.exp(stats.norm.logpdf(upper) - expected), rtol=1e-3)


def test_two_dimensions_against_owens_t(dtype, rng):
    correlation = np.concatenate([rng.uniform(-1, 1, 1000), np.tanh(rng.uniform(-8, 8, 1000)), [-0.99]])
    upper = np.concatenate([rng.normal(0, 2, (2000, 2)), [[3.25, 3.25]]])
    upper[1000:1500, 1] = upper[1000:1500, 0] * np.sign(correlation[1000:1500])
    actual = box.box_probability(make_pair_root(correlation), None, upper)
    expected = compute_owen_cdf(*upper.T, correlation)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6 if dtype == "float32" else 1e-10)


def test_gradient_near_probability_one():
    def compute_cdf(correlation, upper):
        root = jnp.array([[1, 0], [correlation, jnp.sqrt(1 - correlation**2)]])
        return box.box_probability(root, None, upper)

    correlation_gradient, upper_gradient = jax.jit(jax.grad(compute_cdf, (0, 1)))(0.95, jnp.array([3.5, 3.5]))
    np.testing.assert_allclose([correlation_gradient, *upper_gradient], [9.529e-4, 6.217e-4, 6.217e-4], rtol=1e-3)


def test_two_dimensions_in_far_tails():
    correlation = np.array([0.5, -0.9, -0.9999, 0.3])
    upper = np.array([[-35.0, -35], [-3, -3], [-30, -30], [-2000, 1]])
    values, root_gradient, upper_gradient = evaluate_with_gradient(
        box.log_box_probability, make_pair_root(correlation), None, upper
    )
    np.testing.assert_allclose(values[:2], [-824.66, -97.83], rtol=0, atol=0.01)
    np.testing.assert_allclose(values[2:], [-9e6, -2e6], rtol=1e-3)
    np.testing.assert_allclose(upper_gradient[2:], [[3e5, 3e5], [2000, 0]], rtol=0.01, atol=1e-6)
    assert np.isfinite(root_gradient).all()


def make_factor_cases(rng, dim, shifts):
    """One-factor loadings from weak to almost singular, with one- and two-sided bounds."""
    cases = []
    for shift in shifts:
        for correlation in 0.1, 0.5, 0.9, 0.97, 0.99, 0.9999:
            loadings = np.full(dim, correlation**0.5)
            cases.append((loadings, np.full(dim, -np.inf), np.full(dim, shift)))
            signs, upper = rng.choice([-1, 1], dim), shift + rng.uniform(0, 1, dim)
            lower = upper - rng.uniform(1.5, 4, dim)
            loadings = signs * loadings ** rng.uniform(0.3, 2, dim)
            cases.append((loadings, np.where(signs > 0, lower, -upper), np.where(signs > 0, upper, -lower)))
    loadings, lower, upper = map(np.array, zip(*cases, strict=True))
    return make_factor_root(loadings), lower, upper, np.array([integrate_one_factor(*case) for case in cases])


def make_polygon_cases(rng, dim, shift):
    angles = rng.uniform(0, 2 * np.pi, (8, dim))
    root = np.stack([np.cos(angles), np.sin(angles)], -1)
    center = shift * root[..., 0]
    lower, upper = center - rng.uniform(0.5, 3, angles.shape), center + rng.uniform(0.5, 3, angles.shape)
    return root, lower, upper, np.array([integrate_polygon(*case) for case in zip(root, lower, upper, strict=True)])


DIMENSIONS = [2, 3, *(pytest.param(dim, marks=pytest.mark.slow) for dim in (5, 20))]


@pytest.mark.parametrize("dim", DIMENSIONS)
@pytest.mark.sweep
def test_values_against_one_factor_quadrature(dim, rng):
    cases = make_factor_cases(rng, dim, [0.5, 2.0] if dim <= 3 else [1.5])
    *arguments, expected = (a[4::3] if dim >= 10 else a for a in cases)  # up to 2¹⁹ points for each case
    np.testing.assert_allclose(box.box_probability(*arguments), np.exp(expected), rtol=0, atol=1e-4)


@pytest.mark.parametrize("dim", DIMENSIONS)
@pytest.mark.sweep
def test_log_values_against_one_factor_quadrature(dim, rng):
    *arguments, expected = make_factor_cases(rng, dim, [1.0, -4.0, -30.0])
    np.testing.assert_allclose(box.log_box_probability(*arguments), expected, rtol=0, atol=0.02)


@pytest.mark.parametrize("dim", [3, pytest.param(5, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_rank_two_against_polygon_quadrature(dim, rng):
    *arguments, expected = make_polygon_cases(rng, dim, 0)
    np.testing.assert_allclose(box.box_probability(*arguments), np.exp(expected), rtol=0, atol=1e-4)
    *arguments, expected = make_polygon_cases(rng, dim, 15)
    np.testing.assert_allclose(box.log_box_probability(*arguments), expected, rtol=0, atol=0.02)


@pytest.mark.slow
def test_log_values_in_one_hundred_dimensions():
    loadings, upper = np.sqrt([[0.01], [0.5], [0.9]]) * np.ones(100), np.array([[-1.0], [-5], [-10]]) * np.ones(100)
    expected = [integrate_one_factor(a, -np.inf, b) for a, b in zip(loadings, upper, strict=True)]
    np.testing.assert_allclose(box.log_box_probability(make_factor_root(loadings), None, upper), expected, atol=0.1)


@pytest.mark.parametrize(
    ("dim", "is_log"),
    [(3, False), pytest.param(4, False, marks=pytest.mark.slow), pytest.param(5, True, marks=pytest.mark.slow)],
)
@pytest.mark.slow
def test_gradients_against_one_factor_quadrature(dim, is_log, rng):
    loadings = np.sqrt([[0.3], [0.95], [0.999], [0.6], [0.95]]) ** rng.uniform(0.5, 1.5, (5, dim))
    loadings[0, 0] *= -1
    upper = np.array([[1], [3.5], [0.5], [-8 if is_log else -2], [-3]]) + rng.uniform(0, 0.05, (5, dim))
    function = box.log_box_probability if is_log else box.box_probability
    _, root_gradient, upper_gradient = evaluate_with_gradient(function, make_factor_root(loadings), None, upper)
    loadings_gradient = root_gradient[..., 0] - np.einsum("bii->bi", root_gradient[..., 1:]) * loadings / np.sqrt(
        1 - loadings**2
    )
    for index in range(5):
        x = np.concatenate([loadings[index], upper[index]])

        def integrate(x):
            log_probability = integrate_one_factor(x[:dim], -np.inf, x[dim:])
            return log_probability if is_log else np.exp(log_probability)

        expected = differentiate_numerically(integrate, x, 1e-6).reshape(2, dim)
        for actual, block in zip([loadings_gradient[index], upper_gradient[index]], expected, strict=True):
            assert np.linalg.norm(actual - block) < 0.01 * np.linalg.norm(block), (index, actual, block)


@pytest.mark.slow
def test_coincident_faces_have_one_derivative():
    _, root_gradient, upper_gradient = evaluate_with_gradient(
        box.box_probability, np.ones((3, 1)), None, np.full(3, 0.5)
    )
    np.testing.assert_allclose(
        [upper_gradient.sum(), root_gradient.sum()], stats.norm.pdf(0.5) * np.array([1, -0.5]), rtol=1e-5
    )


@pytest.mark.parametrize("dim", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_degenerate_boxes_and_nan_under_strict_promotion(dim):
    root = np.tile(np.eye(dim, dtype=np.float32), (6, 1, 1))
    lower, upper = np.full((6, dim), -np.inf, np.float32), np.zeros((6, dim), np.float32)
    upper[0] = np.inf
    upper[1, 0] = -np.inf
    root[2, 0] = 0  # a constant on its upper bound
    root[3, 1], upper[3, 1] = -root[3, 0], -1  # contradictory bounds on one variable
    upper[5, 0] = np.nan
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        values, *gradients = evaluate_with_gradient(box.log_box_probability, root, lower, upper)
    expected = [0, -np.inf, (1 - dim) * np.log(2), -np.inf, -dim * np.log(2), np.nan]
    np.testing.assert_allclose(values, expected, atol=1e-5)
    assert all(np.isfinite(gradient[:5]).all() for gradient in gradients)


@pytest.mark.slow
@pytest.mark.parametrize("function", [box.box_probability, box.log_box_probability])
def test_float32_gradient_exports_without_float64(function):
    specs = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(4, 4), (4,), (4,)]]
    # Few points, because the checks take quadratic time in the length of a constant.
    assert_portable(jax.value_and_grad(lambda *arguments: function(*arguments, 64), (0, 1, 2)), *specs)
