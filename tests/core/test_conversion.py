"""A cast to the working float type is accurate or rejected, and a user's function is never stale."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import gaussjax as gj
from gaussjax.core.operation import operation
from tests.helpers import KEY, assert_close

EPOCH, EYE = 1_700_000_000, np.eye(2)
INTEGER_DATA = np.random.default_rng(0).integers(0, 100, (100, 2))


def make_offset_gaussian():
    return gj.Gaussian([EPOCH, 0], [[100, 9], [9, 1]])


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("mean", lambda: gj.Gaussian(np.array([EPOCH + 30.0, 0]), [[100, 9], [9, 1]])),
        ("loc", lambda: gj.StudentT(3, [EPOCH + 30, 0], EYE)),
        ("mean", lambda: gj.Moments(5, [EPOCH + 30, 0], EYE)),
        ("offset", lambda: gj.LinearGaussian(EYE, [EPOCH + 30, 0], EYE)),
        ("values", lambda: make_offset_gaussian().condition([0], np.array([EPOCH + 60.0]))),
        ("x", lambda: make_offset_gaussian().log_prob([EPOCH + 60, 0])),
        ("x", lambda: make_offset_gaussian().impute([EPOCH + 60, np.nan])),
        ("lower", lambda: make_offset_gaussian().marginal([0]).box_probability([EPOCH - 10], [np.inf])),
        ("y", lambda: gj.LinearGaussian([[1]], None, [[1]]).log_evidence(gj.Gaussian([1e8], [[1]]), [[1e8 + 0.7]])),
        ("data", lambda: gj.mle((EPOCH + INTEGER_DATA).astype(np.int32))),
        ("data", lambda: gj.mle(jnp.asarray(EPOCH + INTEGER_DATA))),
        ("variance", lambda: gj.Diagonal(np.array([1e-40, 1]))),
        ("variance", lambda: gj.Isotropic(1e50, 2)),
        ("matrix", lambda: gj.Semidefinite(np.diag([1e-50, 1]))),
        ("weights", lambda: gj.Mixture(np.array([3e-38, 1e-38]), gj.Gaussian(EYE, EYE))),
        ("weights", lambda: gj.mle(INTEGER_DATA, weights=np.full(100, 1e-50))),
    ],
)
@pytest.mark.sweep
def test_lossy_cast_is_rejected(name, call):
    with pytest.raises(ValueError, match=f"^{name}.*jax_enable_x64"):
        call()


def test_ordinary_data_is_accepted():
    g = gj.Gaussian([0, 0], EYE)
    assert_close(g.log_prob([1e9 + 1, 0]), stats.multivariate_normal.logpdf([1e9 + 1, 0], [0, 0]))
    assert_close(g.marginal([0]).cdf([1e300]), 1)
    assert_close(g.log_prob([1e300, 0], [False, True]), stats.norm.logpdf(0))
    weights = np.exp(-3.0 * np.arange(100))  # importance weights, most of which underflow
    assert_close(gj.mle(INTEGER_DATA, gj.Diagonal, weights=weights).mean, np.average(INTEGER_DATA, 0, weights))


def test_random_offsets_are_accurate_or_rejected(rng):
    outcomes = set()
    for offset in 10 ** rng.uniform(0, 9, 30):
        mean, x = offset + rng.standard_normal((2, 2))
        try:
            assert abs(gj.Gaussian(mean, EYE).mahalanobis(x) - np.linalg.norm(x - mean)) < 0.03
            outcomes.add("accurate")
        except ValueError as error:
            assert "jax_enable_x64" in str(error) and offset > 1e5
            outcomes.add("rejected")
    assert outcomes == {"accurate", "rejected"}


def test_masked_arrays_inside_a_list():
    g = gj.Gaussian([0, 0], [[1, 0.5], [0.5, 1]])
    assert_close(g.impute([np.ma.masked_equal([1.0, -999], -999)]), [[1, 0.5]])


def test_foreign_distribution_names_its_adapter():
    with pytest.raises(ValueError, match="q must be a gj.Gaussian.*from_scipy"):
        gj.kl_divergence(gj.Gaussian([0], [[1]]), stats.multivariate_normal([0]))


def test_infinite_dof_is_the_gaussian(dtype):
    t = gj.StudentT(np.inf, [0, 0], [[2, 0.5], [0.5, 1]])
    np.testing.assert_allclose(t.log_prob([1, -1]), -3.260542103234, rtol=4 * np.finfo(dtype).eps + 1e-12)
    assert_close((t.variance, t.condition([0], [3]).variance), ([2, 1], [0.875]))
    assert t.dof == np.inf and np.isfinite(t.sample(KEY)).all()


def test_host_values_are_checked_before_anything_compiles(caplog):
    x = np.where(INTEGER_DATA[7, 1] == INTEGER_DATA, np.nan, INTEGER_DATA)
    with jax.log_compiles():
        with pytest.raises(ValueError, match=r"x\[\d+, \d\] is not finite.*it is nan.*fit_missing"):
            gj.fit_mixture(KEY, x, 2)
        with pytest.raises(ValueError, match=r"weights\[0\] is negative: it is -1"):
            gj.fit_factor_analysis(INTEGER_DATA, 1, weights=-np.ones(100))
    assert not caplog.records


def test_unmarked_parameter_fails_at_definition():
    def scale(x: jax.Array, factor):
        return x * factor

    with pytest.raises(TypeError, match=r"\['x', 'factor'\]"):
        operation(scale)
    assert list(inspect.signature(gj.Gaussian.condition).parameters) == ["self", "indices", "values"]


def test_function_is_never_stale_and_compiles_once(caplog):
    state = {}

    def log_density(v):
        return -jax.nn.softplus(v - state["center"]).sum() - jax.nn.softplus(state["center"] - v).sum()

    for center in (0.0, 5.0):
        state["center"] = center
        assert_close(gj.laplace(log_density, [1.0]).mean + 1, [center + 1])
    state["center"] = np.array([7.0])
    gj.laplace(log_density, [1.0])
    state["center"] = np.array([10.0])
    with jax.log_compiles():
        assert_close(gj.laplace(log_density, [1.0]).mean, [10])
    assert not [record for record in caplog.records if "Compiling" in record.message]


def test_merging_one_row_at_a_time_keeps_small_updates(rng):
    x = (1000 + rng.standard_normal(200_000) + np.linspace(0, 1, 200_000)).astype(np.float32)[:, None, None]

    def add_row(total, row):
        return total.merge(gj.Moments.from_data(row)), None

    total = jax.lax.scan(add_row, gj.Moments.from_data(x[0]), x[1:])[0]
    assert total.count == len(x) and abs(total.mean[0] - x.mean(dtype=float)) < 0.02
    np.testing.assert_allclose(total.covariance[0, 0], x.var(dtype=float), rtol=0.02)
