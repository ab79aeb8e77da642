"""VJPs have dedicated kernels. Each must agree with a formula, or with JAX's derivative of one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from jax.test_util import check_grads

import gaussjax as gj
from gaussjax import linalg
from tests.helpers import assert_close, covariance


def factor_by_gram(a, keep):
    kept = keep[..., None] * a
    return jnp.linalg.cholesky(kept @ kept.mT + ~keep[..., None] * jnp.eye(keep.shape[-1]))


def make_gradient(factor, weights):
    return jax.grad(lambda a, keep: jnp.sum(weights * factor(a, keep)))


@pytest.mark.parametrize("shape", [(2, 3), (9, 10)])
@pytest.mark.sweep
def test_lq_derivatives(shape, x64, rng):
    keep = np.arange(shape[0]) != 1
    check_grads(jax.jit(lambda a: linalg.lq(a, keep)), (rng.standard_normal(shape),), order=2, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize(
    ("batch", "masks", "rows"), [((301,), (301,), 3), ((), (601,), 6), ((2,), (2,), 21), ((), (64,), 41)]
)
@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.sweep
def test_gradient_of_lq(batch, masks, rows, mapped, dtype, rng):
    a, keep = rng.standard_normal((*batch, rows, 2 * rows)), rng.random((*masks, rows)) < 0.8
    weights = np.tril(rng.standard_normal((*masks, rows, rows)))

    def factor(a, keep):
        return linalg.lq(a, keep)[0]

    ours = jax.vmap(factor, (0 if batch else None, 0)) if mapped else factor
    assert_close(jax.jit(make_gradient(ours, weights))(a, keep), make_gradient(factor_by_gram, weights)(a, keep))


def test_lq_jacrev_equals_jacfwd(x64, rng):
    a = rng.standard_normal((21, 22))
    assert_close(*(jax.jit(jacobian(lambda a: linalg.lq(a)[0][-1]))(a) for jacobian in (jax.jacrev, jax.jacfwd)))


@pytest.mark.parametrize("shape", [(2, 2, 2), (3, 5, 1), (12, 7, 12), (13, 3, 3)])
@pytest.mark.parametrize("mapped", [False, True])
def test_matmul_gradient_with_a_shared_operand(shape, mapped, rng):
    a, b, weights = (rng.standard_normal(s) for s in (shape[:2], (4, *shape[1:]), (4, shape[0], shape[2])))
    product = jax.vmap(linalg.matmul, (None, 0)) if mapped else linalg.matmul
    actual = jax.jit(jax.grad(lambda a, b: jnp.sum(weights * product(a, b)), (0, 1)))(a, b)
    assert_close(actual, ((weights @ b.mT).sum(0), a.T @ weights))


@pytest.mark.parametrize("d", [8, 12])
@pytest.mark.sweep
def test_batch_gradient_has_bounded_temporary_memory(d):
    def compute_loss(cov, x):
        return gj.Gaussian(x, cov).condition_masked(x + 1, x > 0).variance.sum()

    cov, x = np.ones((5000, d, d), np.float32), np.ones((5000, d), np.float32)
    memory = jax.jit(jax.grad(compute_loss)).lower(cov, x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 20 * cov.nbytes


def sum_weighted_log_prob(mean, cov, x, weights):
    return jnp.sum(weights * gj.Gaussian(mean, cov).log_prob(x))


def make_large_problem(rng, batch=()):
    """Arguments with enough rows that the VJP is tiled, and the expected gradients."""
    d, n = 6, 200_008
    mean, cov = rng.standard_normal((*batch, d)), covariance(rng, d, batch)
    x, weights = rng.standard_normal((n, d)), rng.standard_normal((*batch[:-1], n)) + 1
    inverse = np.linalg.inv(cov).reshape(*batch[:-1], d, d)
    solved_residual = (x - mean) @ inverse
    weighted = weights[..., None] * solved_residual
    cov_gradient = (weighted.mT @ solved_residual - weights.sum(-1)[..., None, None] * inverse) / 2
    expected = weighted.sum(-2).reshape(mean.shape), cov_gradient.reshape(cov.shape), -weighted.reshape(-1, n, d).sum(0)
    return (mean, cov, x, weights), expected


@pytest.mark.parametrize("batch", [(), (2, 1)])
@pytest.mark.sweep
def test_gradient_of_many_densities(batch, dtype, rng):
    args, expected = make_large_problem(rng, batch)
    assert_close(jax.jit(jax.grad(sum_weighted_log_prob, (0, 1, 2)))(*args), expected)


def test_gradient_of_many_densities_in_shard_map(rng):
    args, expected = make_large_problem(rng)
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,))
    shared, split = PartitionSpec(), PartitionSpec("rows")
    compute_loss = jax.shard_map(
        lambda *args: jax.lax.psum(sum_weighted_log_prob(*args), "rows"),
        mesh=mesh,
        in_specs=(shared, shared, split, split),
        out_specs=shared,
    )
    assert_close(jax.jit(jax.grad(compute_loss, (0, 1, 2)))(*args), expected)


def test_forward_and_second_derivatives_of_many_densities(x64, rng):
    (mean, cov, x, weights), expected = make_large_problem(rng)

    def evaluate_at_scale(scale):
        return sum_weighted_log_prob(mean, scale * cov, x, weights)

    distances = weights @ np.sum((x - mean) @ np.linalg.inv(cov) * (x - mean), -1)
    assert_close(jax.jit(jax.jacfwd(evaluate_at_scale))(1.0), np.sum(expected[1] * cov))
    for second_derivative in (jax.hessian(evaluate_at_scale), jax.grad(jax.grad(evaluate_at_scale))):
        assert_close(jax.jit(second_derivative)(1.0), weights.sum() * len(mean) / 2 - distances)
