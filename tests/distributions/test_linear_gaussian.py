import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import gaussjax as gj
from tests import reference
from tests.helpers import (
    STRUCTURES,
    assert_close,
    assert_published,
    covariance,
    gaussian,
    make_covariance_and_matrix,
    moments,
    published,
)

NAMES = list(STRUCTURES)
# Each structure is a prior and a noise, with few outputs and with many.
PAIRS = [(NAMES[i], NAMES[(i + shift) % len(NAMES)], n) for i in range(len(NAMES)) for shift, n in ((0, 2), (2, 9))]


@pytest.mark.parametrize(("prior_structure", "noise_structure", "n"), PAIRS)
@pytest.mark.sweep
def test_against_the_joint_covariance(prior_structure, noise_structure, n, rng):
    d = 2
    prior, mean, cov = gaussian(prior_structure, rng, d)
    noise, noise_matrix = make_covariance_and_matrix(noise_structure, rng, n)
    matrix, offset, y, mask = (
        rng.standard_normal((n, d)),
        rng.standard_normal(n),
        rng.standard_normal(n),
        np.arange(n) != 1,
    )

    @jax.jit
    def compute_results(f, prior):
        distributions = f.joint(prior), f.predict(prior), f.reverse(prior)(y), f.posterior(prior, y, mask)
        return *map(moments, distributions), f.log_evidence(prior, y, mask)

    joint_mean, joint_cov = reference.joint(mean, cov, matrix, offset, noise_matrix)
    given_all = reference.condition(joint_mean, joint_cov, d + np.arange(n), y)
    given_some = reference.condition(joint_mean, joint_cov, d + np.flatnonzero(mask), y[mask])
    y_moments = joint_mean[d:], joint_cov[d:, d:]
    expected = (
        (joint_mean, joint_cov),
        y_moments,
        given_all,
        (given_some[0][:d], given_some[1][:d, :d]),
        reference.log_prob(*y_moments, y, mask),
    )
    assert_close(compute_results(gj.LinearGaussian(matrix, offset, noise), prior), expected)


def test_result_structures(rng):
    priors, noises = (
        {name: gaussian(name, rng, n)[0] for name in ("Dense", "Diagonal", "Semidefinite")} for n in (2, 3)
    )
    for (p, prior), (q, noise) in itertools.product(priors.items(), noises.items()):
        f = gj.LinearGaussian.from_broadcast_leaves(jnp.ones((3, 2)), jnp.zeros(3), noise.cov)
        covariances = jax.eval_shape(lambda f, g: (f.predict(g).cov, f.joint(g).cov, f.reverse(g).noise), f, prior)
        joint_structure = "Semidefinite" if "Semidefinite" in (p, q) else "Dense"
        predicted = "LowRank" if q == "Diagonal" else "Semidefinite" if p == q else "Dense"
        assert [type(cov).__name__ for cov in covariances] == [
            predicted if p != "Dense" or q != "Dense" else "Dense",
            joint_structure,
            joint_structure,
        ]


@pytest.mark.slow
def test_exact_and_redundant_outputs(dtype):
    prior = gj.Gaussian([0, 0], [[2, 0.5], [0.5, 1]])
    sensor = gj.LinearGaussian([[1, 0], [2, 0]], None, gj.Semidefinite(np.zeros((2, 2))))
    posterior = sensor.posterior(prior, [1, 2])
    assert_close(moments(posterior), ([1, 0.25], [[0, 0], [0, 0.875]]))
    assert posterior.cov.rank() == 1 and sensor.log_evidence(prior, [1, 3]) == -np.inf
    with pytest.raises(ValueError, match="off the support"):
        sensor.posterior(prior, [1, 3])


def test_singular_process_noise_keeps_a_dense_carry():
    noise_root = np.array([[0.5], [1]])
    motion = gj.LinearGaussian([[1, 1], [0, 1]], None, gj.Semidefinite.from_root(noise_root))
    last = jax.lax.fori_loop(0, 2, lambda _, g: motion.predict(g), gj.Gaussian([0, 1], np.eye(2)))
    assert_close(moments(last), ([2, 1], [[7.5, 4], [4, 3]]))


@pytest.mark.parametrize("n", [2, 9])
@pytest.mark.sweep
def test_derivatives(n, x64, rng):
    def compute_results(matrix, noise, root, y):
        f, prior = gj.LinearGaussian(matrix, None, gj.Diagonal(noise)), gj.Gaussian(jnp.ones(2), root @ root.T)
        return f.log_evidence(prior, y) + f.posterior(prior, y).log_prob(np.zeros(2))

    args = rng.standard_normal((n, 2)), rng.uniform(1, 2, n), covariance(rng, 2), rng.standard_normal(n)
    check_grads(jax.jit(jax.value_and_grad(compute_results, (0, 1, 2, 3))), args, order=1, modes=["fwd"], eps=1e-6)


def test_regression_on_many_rows(rng):
    n, d = 200_000, 50
    x = rng.standard_normal((n, d), np.float32)
    y = x @ rng.standard_normal(d, np.float32) + rng.standard_normal(n, np.float32)
    prior = gj.Gaussian(np.zeros(d), gj.Isotropic(1, d))
    program = (
        jax.jit(lambda x, y: gj.LinearGaussian(x, None, gj.Isotropic(1, n)).posterior(prior, y)).lower(x, y).compile()
    )
    assert program.memory_analysis().temp_size_in_bytes < 5 * x.nbytes
    cov = np.linalg.inv(x.T.astype(float) @ x + np.eye(d))
    assert_close(moments(program(x, y)), (cov @ (x.T.astype(float) @ y), cov))


@pytest.mark.parametrize("name", ["nist_norris", "nist_longley"])
def test_nist_regressions_under_a_vague_prior(name, x64):
    table, answers = published(name)
    y, x = table.pop("y"), np.column_stack([np.ones(len(table)), table])
    model = gj.LinearGaussian(x, None, gj.Isotropic(answers["residual_sd"]["value"] ** 2, len(y)))
    posterior = model.posterior(gj.Gaussian(np.zeros(x.shape[1]), gj.Isotropic(1e30, x.shape[1])), y)
    assert_published(posterior.mean, answers["coefficients"])
    assert_published(posterior.stddev, answers["coefficient_sd"])
