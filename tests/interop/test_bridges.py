import distrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.infer import SVI, TraceMeanField_ELBO
from scipy import stats
from sklearn.covariance import LedoitWolf
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.mixture import GaussianMixture

import gaussjax as gj
from tests import reference
from tests.helpers import assert_close, covariance, moments

pytestmark = pytest.mark.usefixtures("standard_promotion")  # other libraries run here

RNG = np.random.default_rng(0)
MEAN, COV, X = (
    jnp.asarray(a) for a in (RNG.standard_normal((2, 3)), covariance(RNG, 3, (2,)), RNG.standard_normal((5, 1, 3)))
)
LOWER, SCALE, PROBS = jnp.linalg.cholesky(COV), jnp.abs(MEAN) + 0.5, jnp.array([0.3, 0.7])
IRIS = load_iris().data


@pytest.mark.parametrize(
    "make",
    [
        lambda: dist.MultivariateNormal(MEAN, precision_matrix=COV),
        lambda: dist.MultivariateNormal(MEAN[0], COV[0]).expand((2,)),
        lambda: dist.LowRankMultivariateNormal(MEAN, COV[..., :2], SCALE),
        lambda: dist.Normal(0, 2).expand((2, 3)).to_event(1),
        lambda: dist.MultivariateStudentT(4, MEAN, LOWER),
        lambda: dist.MixtureSameFamily(dist.Categorical(PROBS), dist.MultivariateNormal(MEAN, COV)),
        lambda: distrax.MultivariateNormalFullCovariance(MEAN, COV),
        lambda: distrax.MultivariateNormalTri(MEAN, COV),
        lambda: distrax.MultivariateNormalTri(MEAN, LOWER.mT, is_lower=False),
        lambda: distrax.MultivariateNormalDiag(MEAN, SCALE),
        lambda: distrax.MultivariateNormalDiagPlusLowRank(MEAN, SCALE, COV[..., :1]),
        lambda: distrax.MixtureSameFamily(
            distrax.Categorical(probs=PROBS), distrax.Independent(distrax.Normal(MEAN, SCALE), 1)
        ),
    ],
)
@pytest.mark.sweep
def test_round_trip(make):
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):  # the peers promote implicitly
        peer = make()
        expected = peer.log_prob(X)
    export, convert = (
        (gj.interop.to_numpyro, gj.interop.from_numpyro)
        if isinstance(peer, dist.Distribution)
        else (gj.interop.to_distrax, gj.interop.from_distrax)
    )
    adapter = export(convert(peer))
    assert (adapter.batch_shape, adapter.event_shape) == (peer.batch_shape, peer.event_shape)
    assert_close(jax.jit(lambda d: d.log_prob(X))(adapter), expected)


def test_numpyro_prior_likelihood_and_guide():
    prior, noise, rows = gj.Gaussian(MEAN[0], COV[0]), gj.Dense(COV[1]), X[:, 0]
    family = gj.parameterize(prior)

    def model():
        mean = numpyro.sample("mean", gj.interop.to_numpyro(prior))
        with numpyro.plate("rows", len(rows)):
            numpyro.sample("x", gj.interop.to_numpyro(gj.Gaussian(mean, noise)), obs=rows)

    def guide():
        numpyro.sample("mean", gj.interop.to_numpyro(family(numpyro.param("vector", jnp.zeros(family.size)))))

    svi = SVI(model, guide, optax.adam(optax.cosine_decay_schedule(0.05, 2000)), TraceMeanField_ELBO(32))
    fitted = family(svi.run(jax.random.key(0), 2000, progress_bar=False).params["vector"])
    precisions = np.linalg.inv(COV)
    cov = np.linalg.inv(precisions[0] + 5 * precisions[1])
    mean = cov @ (precisions[0] @ MEAN[0] + precisions[1] @ rows.sum(0))
    assert reference.kl(*map(np.asarray, (*moments(fitted), mean, cov))) < 2e-3


@jax.numpy_rank_promotion("allow")  # distrax's own KL divergence broadcasts implicitly
def test_distrax_adapter_composes():
    ours, peer = gj.interop.to_distrax(gj.Gaussian(MEAN, COV)), distrax.MultivariateNormalTri(MEAN, LOWER)
    other, shift = distrax.MultivariateNormalDiag(MEAN[0], SCALE[0]), distrax.Block(distrax.ScalarAffine(1.0, 2.0), 1)
    assert ours.sample(seed=0, sample_shape=(4, 5)).shape == (4, 5, 2, 3)
    assert_close(
        *[(d.kl_divergence(other), d[1].entropy(), distrax.Transformed(d, shift).log_prob(X)) for d in (ours, peer)]
    )


def test_scipy():
    x, line = np.array([1.0, 2, 3]), np.outer([1, 2, 3], [1, 2, 3])
    frozen = stats.multivariate_normal(MEAN[0], COV[0]), stats.multivariate_normal(cov=line, allow_singular=True)
    for peer in (*frozen, stats.multivariate_t(MEAN[0], COV[0], 3)):
        ours = gj.interop.from_scipy(peer)
        assert_close((ours.log_prob(x), np.float32(gj.interop.to_scipy(ours).logpdf(x))), (peer.logpdf(x),) * 2)
    assert_close(gj.interop.from_scipy(stats.norm(1, 2)).log_prob([0]), stats.norm(1, 2).logpdf(0))


@pytest.mark.parametrize(
    "estimator",
    [GaussianMixture(2, covariance_type=kind, random_state=0) for kind in ("full", "tied", "diag", "spherical")]
    + [FactorAnalysis(1), PCA(2), PCA(), LedoitWolf()],
)
@pytest.mark.sweep
def test_scikit_learn(estimator):
    assert_close(gj.interop.from_sklearn(estimator.fit(IRIS)).log_likelihood(IRIS), estimator.score(IRIS) * len(IRIS))


def test_conversion_error_names_the_unsupported_input():
    with pytest.raises(ValueError, match="Gamma"):
        gj.interop.from_numpyro(dist.Gamma(1, 1))
    with pytest.raises(ValueError, match="not fitted"):
        gj.interop.from_sklearn(PCA())
