"""The programs that GPUs and TPUs would run, checked without running them."""

import re

import jax
import jax.numpy as jnp
import pytest

import gaussjax as gj
from tests import catalogue
from tests.helpers import KEY, each_structure, with_gradient


def make_spec(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def export_mlir(function, *specs, platforms=("cuda", "tpu", "rocm")):
    """Export with x64 enabled, so that an unintended promotion to float64 is visible."""
    with jax.enable_x64(True):
        return jax.export.export(jax.jit(function), platforms=platforms)(*specs).mlir_module()


def find_violations(text):
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    # Python floats and tables of coefficients enter as float64, and are converted before any arithmetic.
    return {
        "rounded products": [line for line in products if "[HIGHEST, HIGHEST]" not in line][:1],
        "float64": re.findall(r"tensor<[\dx]+xf64>", re.sub(r".*stablehlo.con(stant|vert) .*", "", text))[:1],
        "host callbacks": re.findall(r"\w*callback\w*", re.sub(r"loc\(.*", "", text))[:1],
        "CPU tiles": re.findall(r"\b\w+_tiled\b", text)[:1],  # each step names its kernel
    }


def assert_portable(function, *specs):
    assert not {
        kind: violations for kind, violations in find_violations(export_mlir(function, *specs)).items() if violations
    }


@each_structure
@pytest.mark.sweep
def test_each_structure(structure):
    def call_methods(x, matrix):
        return catalogue.call_structure_methods(
            gj.Gaussian(x / 2, catalogue.make_covariance_builders(matrix)[structure]()), x
        )

    batch, d = (600, 5) if structure == "Dense" else (2, 9)
    assert_portable(with_gradient(call_methods), make_spec(batch, d), make_spec(batch, d, d))


@pytest.mark.slow
def test_distributions():
    assert_portable(
        with_gradient(lambda x, matrix: catalogue.call_distribution_methods(gj.Gaussian(x, matrix), x)),
        make_spec(9),
        make_spec(9, 9),
    )


@pytest.mark.slow
def test_closed_forms():
    assert_portable(with_gradient(catalogue.call_closed_form_estimators), make_spec(50_000, 9))


@pytest.mark.slow
def test_fits():
    assert_portable(catalogue.call_iterative_fits, make_spec(50_000, 9))


def test_lbfgs():
    """With x64 enabled, optax keeps part of its state in float64."""
    violations = find_violations(export_mlir(lambda x: gj.fit(gj.mle(x, gj.Diagonal), x).model, make_spec(99, 3)))
    assert {kind for kind in violations if violations[kind]} <= {"float64"}


@pytest.mark.parametrize(
    ("kind", "function", "platform"),
    [
        ("rounded products", lambda a: a @ a, "cuda"),
        ("float64", lambda a: a.astype(jnp.float64) * jnp.ones((1, 1, 9)), "cuda"),
        ("CPU tiles", gj.Dense, "cpu"),
    ],
)
def test_each_violation_is_detected(kind, function, platform):
    assert find_violations(export_mlir(function, make_spec(600, 9, 9), platforms=[platform]))[kind]


@pytest.mark.slow
def test_state_space_and_robust_models():
    def infer(y, matrix):
        step = gj.LinearGaussian(matrix / 4, None, gj.Diagonal(matrix[0] ** 2))
        model = gj.StateSpaceModel(gj.Gaussian(y[0], matrix), step, step)
        linearized = gj.linearize(jnp.sin, model.initial)
        return model.smooth(y, y > 0), model.forecast(y, 2), model.sample_posterior(KEY, y), linearized, gj.mcd(KEY, y)

    assert_portable(infer, make_spec(300, 2), make_spec(2, 2))
