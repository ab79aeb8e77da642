import itertools

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import gaussjax as gj
from tests import reference
from tests.helpers import STRUCTURES, assert_close, covariance, gaussian, moments

NAMES = list(STRUCTURES)


def run_pairwise_operations(p, q):
    fused, log_normalizer = gj.product(p, q)
    return (
        gj.kl_divergence(p, q),
        gj.wasserstein(p, q),
        moments(gj.add_independent(p, q)),
        moments(fused),
        log_normalizer,
    )


@pytest.mark.parametrize(("first", "second"), [*zip(NAMES, NAMES[1:] + NAMES[:1], strict=True), ("LowRank",) * 2])
@pytest.mark.sweep
def test_values(first, second, rng):
    (p, a, cov_a), (q, b, cov_b) = gaussian(first, rng, 3), gaussian(second, rng, 3)
    cov = np.linalg.inv(np.linalg.inv(cov_a) + np.linalg.inv(cov_b))
    fused = cov @ (np.linalg.solve(cov_a, a) + np.linalg.solve(cov_b, b)), cov
    distances = reference.kl(a, cov_a, b, cov_b), reference.wasserstein(a, cov_a, b, cov_b)
    assert_close(
        jax.jit(run_pairwise_operations)(p, q),
        (*distances, (a + b, cov_a + cov_b), fused, reference.log_prob(a, cov_a + cov_b, b)),
    )


@pytest.mark.slow
def test_result_structures_of_all_pairs(rng):
    gaussians = {name: gaussian(name, rng, 2)[0] for name in NAMES}
    for pair in itertools.product(NAMES, NAMES):
        total, fused = jax.eval_shape(
            lambda p, q: (gj.add_independent(p, q), gj.product(p, q)[0]), *map(gaussians.get, pair)
        )
        diagonal, singular = set(pair) <= {"Diagonal", "Isotropic"}, pair.count("Semidefinite")
        assert type(total.cov) is (gj.Diagonal if diagonal else gj.Semidefinite if singular == 2 else gj.Dense)
        assert type(fused.cov) is (gj.Diagonal if diagonal else gj.Semidefinite if singular else gj.Dense)


def test_derivatives_at_equal_and_isotropic_covariances(x64, rng):
    @jax.jit
    def distances(root, mean):
        p, q = gj.Gaussian(mean, root @ root.T), gj.Gaussian(np.zeros(2), np.eye(2))
        return gj.kl_divergence(p, q) + gj.wasserstein(p, q)

    for root in (np.eye(2), 2 * np.eye(2), covariance(rng, 2)):
        check_grads(distances, (root, np.ones(2)), order=2, modes=["rev"], eps=1e-5)
    assert_close(jax.grad(distances, (0, 1))(np.eye(2), np.zeros(2)), (np.zeros((2, 2)), np.zeros(2)))


@pytest.mark.slow
def test_kl_between_supports():
    line = gj.Gaussian([0, 0], gj.Semidefinite.from_root([[[1], [1]], [[2], [2]], [[1], [-1]]]))
    assert_close(gj.kl_divergence(line[0], line), [0, np.log(2) - 3 / 8, np.inf])
    plane = gj.Gaussian([0, 0], gj.Diagonal([1, 1]))
    assert gj.kl_divergence(line[0], plane) == gj.kl_divergence(plane, line[0]) == np.inf


def test_a_scale_whose_square_underflows_stays_inexact():
    p, q = (gj.Gaussian([0.0], gj.Diagonal.from_log_scale([np.log(scale)])) for scale in (3e-25, 4e-25))
    sensor = gj.LinearGaussian(np.zeros((2, 1)), None, gj.Diagonal.from_scale([3e-25, 4e-25]))
    assert_close((gj.add_independent(p, q).stddev, gj.product(p, q)[0].stddev), ([5e-25], [2.4e-25]))
    assert_close(gj.product(p, q)[1], -np.log(5e-25 * np.sqrt(2 * np.pi)))
    assert_close(sensor.predict(p).entropy(), np.log(12e-50 * 2 * np.pi * np.e))
