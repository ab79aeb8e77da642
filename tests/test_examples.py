import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.diagnostics import effective_sample_size
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import gaussjax as gj
from examples import (
    autoencoder,
    demo,
    embedding,
    few_rows,
    gaussian_process,
    imputation,
    kalman,
    network_head,
    outliers,
    streaming,
    tracking,
)
from tests.helpers import assert_close, assert_published, published

pytestmark = pytest.mark.usefixtures("standard_promotion")  # other libraries run here


@pytest.mark.slow
def test_demo(capsys):
    assert demo.main(batch=60) < 1e-3
    assert "proline" in capsys.readouterr().out


@pytest.mark.slow
def test_kalman_finds_the_published_variances(x64):
    np.testing.assert_allclose(kalman.main(), [15099, 1469.1], rtol=1e-4)


@pytest.mark.slow
def test_kalman_on_the_nile_with_missing_years(x64):
    nile, answers = published("nile")
    variances, _ = kalman.fit_local_level(nile[["flow_with_gaps"]].to_numpy(float))
    assert_published(variances, answers["gaps_variances_noise_level"])


@pytest.mark.slow
def test_tracking_agrees_with_dynamax():
    precision = jax.config.jax_default_matmul_precision
    from dynamax import nonlinear_gaussian_ssm as peer

    jax.config.update("jax_default_matmul_precision", precision)  # importing dynamax changes it
    measurements, tracks = tracking.main()
    values = *tracking.PRIOR, tracking.MOTION, tracking.MOTION_NOISE, tracking.SENSOR_NOISE
    mean, cov, motion, motion_noise, sensor_noise = map(jnp.asarray, values)
    parameters = peer.ParamsNLGSSM(mean, cov, lambda x: motion @ x, motion_noise, tracking.measure, sensor_noise)
    # With these values the unscented transform is the cubature rule.
    cubature = peer.UKFHyperParams(alpha=1.0, beta=0.0, kappa=0.0)
    for method, expected in {
        "taylor": peer.extended_kalman_filter(parameters, measurements),
        "cubature": peer.unscented_kalman_filter(parameters, measurements, cubature),
    }.items():
        assert_close(tracks[method].mean, expected.filtered_means, 1e-4)
        assert_close(tracks[method].covariance_matrix, expected.filtered_covariances, 1e-3)


@pytest.mark.slow
def test_embedding_improves_the_clusters():
    before, after = embedding.main()
    assert after > max(before + 0.03, 0.95)


@pytest.mark.slow
def test_float32_filter_stays_with_float64_under_a_near_exact_sensor(x64):
    ys = np.sin(np.arange(100_000) / 50)[:, None]

    def run(dtype):
        motion = gj.LinearGaussian(np.array([[1, 0.1], [0, 1]], dtype), None, np.diag([1e-4, 1e-2]).astype(dtype))
        sensor = gj.LinearGaussian(np.array([[1, 0]], dtype), None, np.array([[1e-10]], dtype))
        prior = gj.Gaussian(np.zeros(2, dtype), 1e4 * np.eye(2, dtype=dtype))
        return gj.StateSpaceModel(prior, motion, sensor).filter(ys.astype(dtype))

    single, double = run(np.float32), run(np.float64)
    assert single.dtype == np.float32 and (np.diagonal(single.scale_tril, 0, 1, 2) > 0).all()
    assert_close(single.mean, double.mean, 1e-5)
    np.testing.assert_allclose(single.stddev, double.stddev, rtol=1e-3)


@pytest.mark.slow
def test_nuts_recovers_the_conjugate_posterior():
    scores, samples, posterior = few_rows.main(draws=2000)
    assert scores["predictive"] > max(scores["MAP"], scores["MLE"])
    exact = {"mean": posterior.mean, "precision": posterior.dof * np.linalg.inv(posterior.scale_matrix)}
    for name, draws in samples.items():
        error = draws.std(0) / np.sqrt(effective_sample_size(np.asarray(draws)[None]))
        assert (np.abs(draws.mean(0) - exact[name]) < 4 * error).all()


@pytest.mark.slow
def test_network_head_is_calibrated():
    gain, coverage = network_head.main()
    assert gain > 0.1
    for mass, share in coverage.items():
        assert abs(share - mass) < 3 * np.sqrt(mass * (1 - mass) / 442)


@pytest.mark.slow
def test_autoencoder_learns_and_trains_its_prior():
    elbo, baseline, model = autoencoder.main(steps=800)
    assert elbo > baseline + 2
    assert np.abs(model.prior.stddev - 1).max() > 0.01


@pytest.mark.slow
def test_outliers():
    rates = outliers.main()
    assert rates["mcd"][0] > 0.9 and rates["mcd"][1] < 0.1 and rates["mle"][0] < 0.2


def test_imputation():
    error, plain, coverage = imputation.main()
    assert error < 0.85 * plain and 0.85 < coverage < 0.99


def test_gaussian_process_matches_scikit_learn():
    (amplitude, length, noise), predicted, years, y, known, hidden = gaussian_process.main()
    peer = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(0.1)).fit(years[known, None], y[known])
    assert_close(np.array([amplitude**2, length, noise**2]), np.exp(peer.kernel_.theta), 1e-3)
    assert_close((predicted.mean, predicted.stddev), peer.predict(years[hidden, None], return_std=True), 2e-3)


def test_streaming(monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK", 50_000)
    assert streaming.main(chunks=4) < 2 * 104 / (2 * 200_000)  # twice what 104 parameters make one expect
