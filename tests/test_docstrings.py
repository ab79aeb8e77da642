"""The docstrings of the public API: their examples run, and their required sections exist."""

import doctest
import inspect

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import gaussjax as gj

pytestmark = pytest.mark.usefixtures("standard_promotion")

PUBLIC_OBJECTS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (gj, gj.interop, gj.plot)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
FUNCTION_NAMES = [name for name, value in PUBLIC_OBJECTS.items() if not inspect.isclass(value)]


@pytest.fixture
def close_figures():
    yield
    plt.close("all")


def find_doctests(name):
    """The doctests of a public object and, for a class, of the members that it defines."""
    namespace = {"gj": gj, "jax": jax, "jnp": jnp, "np": np}
    return doctest.DocTestFinder().find(PUBLIC_OBJECTS[name], name, globs=namespace)


@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
@pytest.mark.sweep
def test_examples_print_the_documented_output(name):
    runner, report = doctest.DocTestRunner(verbose=False), []
    with jax.enable_x64(False):
        failure_count = sum(runner.run(test, out=report.append).failed for test in find_doctests(name))
    assert failure_count == 0, "".join(report)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_has_an_example(name):
    docstring = PUBLIC_OBJECTS[name].__doc__ or ""
    assert "Examples:" in docstring
    assert doctest.DocTestParser().get_examples(docstring)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_function_docstring_has_a_returns_section(name):
    assert "Returns:" in (PUBLIC_OBJECTS[name].__doc__ or "")
