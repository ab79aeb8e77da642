"""Input containers, dtypes and call conventions."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gaussjax as gj
from tests.helpers import assert_close, moments

X = np.array([[1, 2], [3, 1], [0, 5], [4, 4]])


@pytest.mark.parametrize(
    "x",
    [X, X.tolist(), X.astype(np.uint8), pd.DataFrame(X), pd.DataFrame(X).astype({0: "Int64", 1: "Float64"}),
     np.ma.array(X), X.astype(np.float16), jnp.asarray(X, jnp.bfloat16), X.astype(">f8")],
)  # fmt: skip
def test_any_container_gives_the_same_fit(x):
    g = gj.mle(x)
    assert g.dtype == np.float32
    assert_close(moments(g), (X.mean(0), np.cov(X.T, ddof=0)))


def test_every_missing_value_encoding():
    g, is_missing = gj.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]), np.array([[False, True], [True, True]])
    frame = pd.DataFrame([[2, None], [None, None]], dtype="Int64")
    for x in (frame, np.ma.array([[2, 9], [9, 9]], mask=is_missing), [[2, None], [None, None]]):
        assert_close(g.impute(x), [[2, 1], [0, 0]])
        assert_close(g.mahalanobis(x, frame.notna()), [2, 0])
        with pytest.raises(ValueError, match=r"x\[0, 1\] is not finite.*mask"):
            g.log_prob(x)


def test_float32_is_preserved_with_x64_enabled(x64):
    g = gj.Gaussian(np.zeros(2, np.float32), [[1, 0], [0, 1]])
    assert g.log_prob([0.5, 1]).dtype == g.log_prob(X).dtype == g.radius_containing(0.5).dtype == np.float32
    assert g.log_prob(X / 2).dtype == gj.mle(X).dtype == np.float64


def test_variance_below_float32_resolution_is_rejected():
    for x in (X / 10 + 1e7, X + 1_700_000_000):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            gj.mle(x)
    assert_close(gj.mle(X + 10_000_000).variance, X.var(0))  # float32 holds these exactly


def test_a_second_call_does_not_compile(caplog):
    g = gj.Gaussian(np.zeros(3), np.eye(3))
    g.condition([2], [1.0]).log_prob([0, 1])
    with jax.log_compiles():
        gj.Gaussian(np.ones(3), 2 * np.eye(3)).condition([1], [2.0]).log_prob([3, 4])
        assert not caplog.records
        g.log_prob(np.zeros((17, 3)))
        assert caplog.records


def test_invalid_arguments_raise_type_error():
    g = gj.Gaussian([0], [[1]])
    assert g.log_prob(mask=[True], x=[1]) == g.log_prob([1], [True])
    for args, keywords in [((), {}), (([1], None, 3), {}), (([1],), {"x": [1]}), (([1],), {"weights": [1]})]:
        with pytest.raises(TypeError, match="argument"):
            g.log_prob(*args, **keywords)


def test_models_are_immutable_and_have_a_short_repr():
    g = gj.Gaussian(np.zeros((5, 3)), gj.LowRank(np.ones((3, 1)), 1))
    assert repr(g) == "Gaussian(LowRank, dim=3, rank=1, batch_shape=(5,), float32)"
    assert "mean=(5, 3)" in repr(jax.tree.map(np.shape, g))
    with pytest.raises(AttributeError, match="immutable"):
        g.mean = 0


def test_import_changes_no_config_and_loads_no_optional_dependency():
    code = """
import sys, jax
before = dict(jax.config.values)
import gaussjax
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"numpyro", "distrax", "sklearn", "matplotlib", "tqdm", "pandas", "scipy.stats"} & sys.modules.keys()
sys.modules["numpyro"] = None
gaussjax.interop.from_numpyro(None)
"""
    assert "gaussjax[numpyro]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
