"""Labelled arguments are aligned or rejected."""

import pickle

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import gaussjax as gj
from tests import reference
from tests.helpers import assert_close, moments

X = np.random.default_rng(0).standard_normal((30, 3)) @ [[1, 0.5, 0], [0, 2, 1], [0, 0, 3]] + [1, 20, 300]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
MEAN, COV = X.mean(0), np.cov(X.T, ddof=0)


@pytest.mark.parametrize("frame", [FRAME, pl.DataFrame(X, schema=["a", "b", "c"])], ids=["pandas", "polars"])
def test_any_column_order_gives_the_same_density(frame, rng):
    g = gj.mle(frame)
    assert g.names == ("a", "b", "c")
    for _ in range(4):
        columns = rng.permutation(g.names).tolist()
        assert_close(g.log_prob(frame[columns]), stats.multivariate_normal.logpdf(X, MEAN, COV))


def test_arguments_of_one_call_are_aligned(rng):
    g = gj.Gaussian(FRAME.mean()[::-1], FRAME.cov(ddof=0))
    assert g.names == ("c", "b", "a")
    assert_close(moments(g), (MEAN[::-1], COV[::-1, ::-1]))
    weights = pd.Series(rng.random(30))
    assert_close(gj.mle(FRAME.sort_values("b"), weights=weights).mean, np.average(X, 0, weights))
    assert_close(gj.Gaussian(FRAME.mean()[::-1], gj.Diagonal(FRAME.var())).mean, MEAN)


def test_impute_preserves_column_order_with_an_unlabelled_mask():
    g, row = gj.mle(FRAME), pd.DataFrame({"c": [301], "a": [np.nan], "b": [21]})
    expected = [[301, reference.condition(MEAN, COV, [1, 2], np.array([21, 301]))[0][0], 21]]
    assert_close((g.impute(row), g.impute(row.fillna(0), row.notna().to_numpy())), (expected, expected))
    assert_close(g.impute([row.iloc[0]]), expected)


def test_results_keep_their_names():
    g = gj.mle(FRAME)
    given = g.condition(["c", "a"], pd.Series({"a": 2, "c": 301}))
    assert_close(moments(given), reference.condition(MEAN, COV, [0, 2], np.array([2, 301])))
    assert given.names == ("b",) and g.marginal(["c", "a"]).names == g.marginal([2, 0]).names == ("c", "a")
    assert g.broadcast_to((2,))[0].names == pickle.loads(pickle.dumps(g)).names == g.cov.names == g.names
    sensor = gj.LinearGaussian(pd.DataFrame({"c": [1], "a": [0], "b": [0]}, index=["y"]), None, [[1]])
    prior = g.marginal(["c", "a", "b"])
    assert sensor.predict(prior).names == ("y",) and sensor.joint(prior).names == ("c", "a", "b", "y")
    assert sensor.posterior(prior, pd.Series({"y": 300})).names == prior.names


def test_names_are_outside_the_pytree():
    g = gj.mle(FRAME)
    assert jax.tree.structure(g) == jax.tree.structure(g.with_names(None))
    assert jax.jit(lambda g: g)(g).names is None and g.with_names(None).cov.names is None


def test_iterative_fit_takes_names():
    assert gj.fit_missing(FRAME).model.names == ("a", "b", "c")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.log_prob(FRAME.rename(columns={"a": "z"})), r"lacks \['a'\] and adds \['z'\]"),
        (lambda g: gj.mle(FRAME, weights=pd.Series(np.ones(30), range(1, 31))), "weights cannot be aligned"),
        (lambda g: gj.kl_divergence(g, g.marginal(["c", "b", "a"])), "in the order"),
        (lambda g: g.marginal(["z"]), "the name 'z'"),
        (lambda g: g.with_names(None).marginal(["a"]), "has none"),
        (lambda g: g.with_names(["a", "a", "b"]), "3 distinct"),
    ],
)
def test_mismatch_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call(gj.mle(FRAME))


def test_plots_use_the_names():
    g = gj.mle(FRAME).marginal(["c", "a"])
    axes = gj.plot.corner(g, FRAME[["a", "c"]])
    assert gj.plot.ellipses(g).get_xlabel() == axes[1][0].get_xlabel() == "c"
    assert_close(axes[1][0].collections[0].get_offsets().data, X[:, [2, 0]])
    plt.close("all")
