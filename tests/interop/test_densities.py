"""A conversion gives the same density or raises."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from scipy import stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA

import gaussjax as gj
from tests.helpers import assert_close


@pytest.mark.slow
def test_scipy_round_trip_keeps_the_density(x64, rng):
    converted_count = 0
    for trial in range(60):
        rank, decades, is_student = (3, 2)[trial % 2], (0, 1, 6)[trial % 3], trial % 5 == 0
        scale = 10 ** rng.uniform(-decades, decades, 3)
        mean, root = scale * rng.standard_normal(3), scale[:, None] * rng.standard_normal((3, rank))
        cov = gj.Semidefinite.from_root(root) if rank < 3 else gj.Dense(root @ root.T)
        model = gj.StudentT(4.0, mean, cov) if is_student else gj.Gaussian(mean, cov)
        x = mean + rng.standard_normal((4, rank)) @ root.T
        x[0] += scale  # off the support of a singular model
        try:
            peer = gj.interop.to_scipy(model)
        except ValueError:
            assert (rank < 3 or is_student) and (decades == 6 or (rank < 3 and is_student))
            continue
        assert_close((peer.logpdf(x), gj.interop.from_scipy(peer).log_prob(x)), (model.log_prob(x),) * 2, 1e-7)
        converted_count += 1
    assert converted_count >= 40


def test_scipy_singular_models():
    model, x = gj.Gaussian(np.zeros(3), gj.Diagonal([1e6, 1e-6, 0])), np.array([[1e3, 2e-3, 0], [0, 0, 1e-3]])
    peer = gj.interop.to_scipy(model)
    assert_close((model.log_prob(x), gj.interop.from_scipy(peer).log_prob(x)), (peer.logpdf(x),) * 2)
    with pytest.raises(ValueError, match="rank 1 to SciPy"):
        gj.interop.from_scipy(stats.multivariate_normal(cov=np.diag([1e6, 1e-6, 0]), allow_singular=True))
    with pytest.raises(ValueError, match="singular to SciPy"):
        gj.interop.from_scipy(stats.multivariate_t(shape=np.ones((2, 2)), allow_singular=True))


@pytest.mark.parametrize("estimator", [EmpiricalCovariance(), PCA(), PCA(3), PCA(svd_solver="full")], ids=str)
def test_sklearn_rank_does_not_depend_on_rounding(estimator, rng):
    for trial in range(30):
        x = (rng.standard_normal((200, 4)) + rng.uniform(-5, 5, 4)) * 10 ** rng.uniform(-1, 1, 4)
        x = x.astype(np.float32 if trial % 5 == 4 else np.float64)
        if x.dtype == np.float64:
            assert not isinstance(gj.interop.from_sklearn(estimator.fit(x)).cov, gj.Semidefinite)
        x[:, 3] = x[:, :3].sum(-1) if trial % 3 else 0.1
        cov = gj.interop.from_sklearn(estimator.fit(x)).cov
        assert isinstance(cov, gj.Semidefinite)
        assert cov.root.shape == (4, 3) or x.dtype == np.float32


def test_sklearn_singular_model_accepts_its_rows(rng):
    x = rng.standard_normal((200, 4)) * [3, 1, 1e-6, 0]
    x[:, 3] = x[:, 0] + x[:, 1]
    for estimator in (EmpiricalCovariance(), PCA(svd_solver="full")):
        assert np.isfinite(gj.interop.from_sklearn(estimator.fit(x)).log_prob(x)).all()


@pytest.mark.parametrize(("library", "convert"), [(dist, gj.interop.from_numpyro), (distrax, gj.interop.from_distrax)])
def test_small_weights_and_scales_do_not_underflow(library, convert, rng):
    for logit, scale in [(-120, 1e-20), *zip(rng.uniform(-300, 0, 4), 10 ** rng.uniform(-30, 30, 4), strict=True)]:
        normal = library.Normal(jnp.array([0.0, 50 * scale]), jnp.full(2, scale))
        mixture = library.MixtureSameFamily(library.Categorical(logits=jnp.array([0.0, logit])), normal)
        x = jnp.array([scale, 51 * scale])
        expected = stats.norm.logpdf(1) - np.log(scale) + np.array([0, logit])
        assert_close(convert(mixture).log_prob(x[:, None]), expected - np.logaddexp(0, logit))


def test_scale_outside_the_float_range_is_rejected():
    assert_close(gj.interop.from_scipy(stats.norm(0, 1e-30)).log_prob([1e-30]), stats.norm(0, 1e-30).logpdf(1e-30))
    with pytest.raises(ValueError, match="outside the range"):
        gj.interop.from_scipy(stats.norm(0, 1e-60))
    with pytest.raises(ValueError, match="underflows"):
        gj.interop.from_distrax(distrax.LogStddevNormal(0.0, -120.0))


def test_diagonal_from_scale(dtype):
    tiny = np.finfo(dtype).tiny
    stddev = np.array([4 * tiny, 0, 2], dtype)
    with np.errstate(divide="ignore"):
        for cov in (gj.Diagonal.from_scale(stddev), gj.Diagonal.from_log_scale(np.log(stddev))):
            expected = 2 * stats.norm.logpdf(0) - np.log(8 * tiny)
            assert_close(gj.Gaussian(0 * stddev, cov).log_prob(0 * stddev), expected)
    invalid = {gj.Diagonal.from_scale: [-1, tiny / 4, np.inf], gj.Diagonal.from_log_scale: [-800, 800, np.nan]}
    for build, values in invalid.items():
        for value in values:
            argument = np.array([[value], [1]], dtype)
            with pytest.raises(ValueError, match=r"stddev\[0, 0\]"):
                build(argument)
            assert np.isnan(jax.jit(build)(argument).scale).tolist() == [[True], [False]]


def test_diagonal_from_log_scale_in_half_precision():
    gradient = jax.grad(lambda x: gj.Diagonal.from_scale(gj.Diagonal.from_log_scale(x).scale).log_det())
    assert_close(gradient(jnp.array([-20.0])), [2])
    assert_close(gj.Diagonal.from_log_scale(jnp.array([-20], jnp.float16)).scale, [np.exp(-20)])


@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: d.mask(True), lambda d: d.expand((3,))])
def test_numpyro_plate_inside_scan(wrap, rng):
    rows = jnp.asarray(10 * rng.standard_normal((3, 3, 2)))

    def compute_log_density(build):
        def step(carry, y):
            with numpyro.plate("rows", 3):
                numpyro.sample("y", wrap(build(carry)), obs=y)
            return y.mean(0), None

        return jax.jit(lambda: log_density(lambda: scan(step, jnp.zeros(2), rows), (), {}, {})[0])()

    assert_close(
        compute_log_density(lambda mean: gj.interop.to_numpyro(gj.Gaussian(mean, jnp.eye(2)))),
        compute_log_density(lambda mean: dist.MultivariateNormal(mean, jnp.eye(2))),
    )


def test_numpyro_expand_draws_independent_samples():
    components = gj.Gaussian(jnp.eye(2), jnp.eye(2))
    for model in (components[0], gj.StudentT(3, [0, 0], jnp.eye(2)), gj.Mixture([1, 2], components)):
        expanded = gj.interop.to_numpyro(model).expand((3,))
        x = expanded.sample(jax.random.key(0))
        assert np.unique(x).size == 6
        assert_close(expanded.log_prob(x), model.log_prob(x))


def test_scalar_location_mode_and_kl():
    peer, x = dist.MultivariateStudentT(3.0, scale_tril=jnp.eye(2)), jnp.ones(2)
    assert_close(gj.interop.from_numpyro(peer).log_prob(x), stats.multivariate_t(shape=np.eye(2), df=3).logpdf([1, 1]))
    model = gj.Gaussian(x, jnp.eye(2))
    assert_close((gj.interop.to_numpyro(model).mode, gj.interop.to_distrax(model).mode()), (x, x))
    for other in (distrax.MultivariateNormalDiag(0 * x, -x), distrax.Independent(distrax.Normal(0 * x, x), 1)):
        assert_close(other.kl_divergence(gj.interop.to_distrax(model)), 1)


def test_subclass_with_another_density_is_rejected():
    class TemperedNormal(dist.Normal):
        def log_prob(self, value):
            return super().log_prob(value) / 2

    with pytest.raises(ValueError, match="overrides log_prob"):
        gj.interop.from_numpyro(TemperedNormal())
