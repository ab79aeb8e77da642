"""Identities that hold for any Gaussian. Shapes are fixed, so that each compiles once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import gaussjax as gj
from tests import catalogue
from tests.helpers import assert_close, each_structure, moments

pytestmark = pytest.mark.usefixtures("x64")
hypothesis_settings = settings(
    max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def float_arrays(*shape):
    return arrays(float, shape, elements=st.integers(-300, 300).map(lambda n: n / 100), fill=st.nothing())


matrices = float_arrays(4, 4).map(lambda root: root @ root.T + 0.01 * np.eye(4))
gaussians = st.builds(gj.Gaussian, float_arrays(4).map(lambda mean: mean + 5), matrices)
permutations = st.permutations(range(4)).map(np.array)


def assert_agree(a, b):
    assert_close(a, b, 1e-8)


@hypothesis_settings
@given(gaussians, permutations, float_arrays(4))
def test_marginal_times_conditional_is_the_joint(g, order, x):
    given, rest = order[:2], np.sort(order[2:])
    assert_agree(g.marginal(given).log_prob(x[given]) + g.condition(given, x[given]).log_prob(x[rest]), g.log_prob(x))


@hypothesis_settings
@given(gaussians, permutations, float_arrays(4))
def test_conditioning_twice_equals_once(g, order, x):
    first, second = order[:2]
    twice = g.condition([first], x[:1]).condition([second - (second > first)], x[1:2])
    assert_agree(moments(twice), moments(g.condition(order[:2], x[:2])))


@hypothesis_settings
@given(gaussians, permutations, float_arrays(4))
def test_masks_equal_indices(g, order, x):
    mask = np.isin(np.arange(4), order[:2])
    by_index = g.condition(order[:2], x[order[:2]])
    assert_agree(moments(g.condition_masked(x, mask).marginal(np.sort(order[2:]))), moments(by_index))


@hypothesis_settings
@given(gaussians, float_arrays(2, 4), float_arrays(2))
def test_posterior_equals_the_conditioned_joint(prior, matrix, y):
    f = gj.LinearGaussian(matrix, None, gj.Isotropic(0.5, 2))
    assert_agree(moments(f.posterior(prior, y)), moments(f.joint(prior).condition([4, 5], y)))


@jax.jit
def evaluate_structured_and_dense(g, x):
    return [(h.log_prob(x), moments(h.condition([2], x[:1]))) for h in (g, gj.Gaussian(g.mean, g.covariance_matrix))]


@each_structure
@hypothesis_settings
@given(matrices, float_arrays(4))
@pytest.mark.sweep
def test_every_structure_equals_its_dense_form(structure, matrix, x):
    assert_agree(
        *evaluate_structured_and_dense(
            gj.Gaussian(x + 7, catalogue.make_covariance_builders(jnp.asarray(matrix))[structure]()), x
        )
    )


@hypothesis_settings
@given(gaussians, float_arrays(4), float_arrays(4))
def test_results_are_scale_equivariant(g, exponents, x):
    scales = 10.0 ** (4 * exponents)
    scaled = gj.Gaussian(g.mean * scales, g.covariance_matrix * np.outer(scales, scales))
    assert_agree(scaled.log_prob(x * scales) + np.log(scales).sum(), g.log_prob(x))
    assert_agree(scaled.condition([2], (x * scales)[2:3]).mean / scales[[0, 1, 3]], g.condition([2], x[2:3]).mean)


@hypothesis_settings
@given(float_arrays(4, 3, 2), permutations)
def test_moments_merge_in_any_order(x, order):
    a, b, c, d = (gj.Moments.from_data(x[i] + 5) for i in order)
    for merged in (a.merge(b).merge(c).merge(d), a.merge(b).merge(c.merge(d))):
        assert_agree((merged.mean, merged.covariance), (x.mean((0, 1)) + 5, np.cov(x.reshape(-1, 2).T, ddof=0)))
