import jax
import numpy as np
import optax
import pytest
from scipy import optimize, stats
from sklearn.datasets import load_breast_cancer, load_wine

import gaussjax as gj
from tests import reference
from tests.helpers import KEY, assert_close, gaussian, moments

WINE = load_wine().data


def make_standard_normal(d):
    return gj.Gaussian(np.zeros(d), np.eye(d))


def compute_kl_to_mle(fit, x):
    lower = np.asarray(fit.model.scale_tril, float)
    stddev = x.std(0)
    scaled = lower / stddev[:, None]
    return reference.kl(
        np.asarray(fit.model.mean, float) / stddev, scaled @ scaled.T, x.mean(0) / stddev, np.corrcoef(x.T)
    )


@pytest.mark.parametrize("x", [WINE, load_breast_cancer().data], ids=["wine", "breast cancer"])
@pytest.mark.slow
def test_reaches_the_closed_form_on_raw_data(x, dtype):
    fit = gj.fit(make_standard_normal(x.shape[1]), x)
    assert fit.converged and compute_kl_to_mle(fit, x) < (1e-3 if dtype == np.float32 else 1e-8)
    steps = int(fit.steps)
    assert steps > 10 and fit.history[0] < fit.history[steps - 1] - 1000 and np.isnan(fit.history[steps:]).all()
    assert_close(fit.history[steps - 1], fit.log_likelihood)


@pytest.mark.slow
def test_adam_and_mini_batches():
    adam = optax.adamw(optax.cosine_decay_schedule(0.05, 2000), weight_decay=0)
    assert compute_kl_to_mle(gj.fit(make_standard_normal(13), WINE, adam), WINE) < 1e-3
    fit = gj.fit(make_standard_normal(13), WINE, batch_size=128, key=KEY)
    assert fit.converged and compute_kl_to_mle(fit, WINE) < 5e-3


@pytest.mark.parametrize("structure", ["Diagonal", "Isotropic", "Precision"])
@pytest.mark.sweep
def test_each_structure_reaches_its_closed_form(structure, rng):
    init, x = gaussian(structure, rng, 3)[0], WINE[:, :3]
    assert_close(moments(gj.fit(init, x).model), moments(gj.mle(x, type(init.cov))), 1e-3)


@pytest.mark.slow
def test_low_rank_reaches_ppca(rng):
    x = stats.zscore(WINE[:, :6])
    fit = gj.fit(gj.Gaussian(np.zeros(6), gj.LowRank(rng.standard_normal((6, 2)), 1)), x)
    assert_close(fit.log_likelihood, gj.ppca(x, 2).log_likelihood(x))


@pytest.mark.slow
def test_student_t_maximises_scipys_likelihood(x64):
    """`stats.t.fit` stops 5e-6 nats short, so the reference is a tighter search on the same density."""
    x = stats.t(3, 5, 2).rvs(400, random_state=0)
    search = {"method": "Nelder-Mead", "options": {"xatol": 1e-9, "fatol": 1e-12}}
    best = optimize.minimize(lambda p: -stats.t.logpdf(x, *p).sum(), [3, 5, 2], **search).x
    model = gj.fit(gj.StudentT(10, [0], [[1]]), x[:, None]).model
    assert_close(np.array([model.dof, model.loc[0], model.scale_matrix[0, 0] ** 0.5]), best, 1e-5)


@pytest.mark.slow
def test_a_row_of_weights_for_each_fit(rng):
    x, weights = WINE[:, :2], rng.random((3, len(WINE)))
    fits = gj.fit(make_standard_normal(2), x, weights=weights)
    assert fits.converged.shape == (3,)
    assert_close(moments(fits.model), moments(gj.mle(x, weights=weights)), 1e-3)


def test_unconverged_fit_warns_and_reports_progress(capsys):
    with pytest.warns(gj.ConvergenceWarning, match="did not converge in 3 steps"):
        fit = gj.fit(make_standard_normal(2), WINE[:, :2], optax.sgd(0.1), max_steps=3, tol=0, progress=True)
    jax.effects_barrier()
    assert "3/3" in capsys.readouterr().err
    assert "not converged after 3 steps" in repr(fit)


@pytest.mark.slow
def test_a_semidefinite_init_with_a_thin_root(rng):
    x = rng.standard_normal((30, 1)) * np.array([1, 2])
    fit = gj.fit(gj.Gaussian([0, 0], gj.Semidefinite.from_root([[1], [2]])), x)
    assert_close(fit.model.covariance_matrix, np.cov(x.T, ddof=0), 1e-3)
