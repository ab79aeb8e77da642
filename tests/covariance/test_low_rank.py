import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import KEY, assert_close

D = 100_000


@pytest.mark.slow
def test_memory_is_bounded_in_100000_dimensions():
    def compute_loss(factor, noise, x):
        g = gj.Gaussian(jnp.zeros(D), gj.LowRank(factor, noise))
        other = gj.Gaussian(x, gj.LowRank(2 * factor, noise))
        parts = g.marginal(range(0, D, 2)), g.condition(range(9, 500), x[9:500]), g.condition_masked(x, x > 0)
        return g.log_prob(x) + g.sample(KEY).sum() + gj.kl_divergence(g, other) + sum(p.entropy() for p in parts)

    shapes = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(D, 10), (D,), (D,)])
    assert jax.jit(jax.grad(compute_loss, (0, 1))).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 300e6


@pytest.mark.parametrize("name", ["covariance_matrix", "precision_matrix", "scale_tril", "correlation_matrix"])
def test_a_dense_array_is_rejected(name):
    for cov in (gj.LowRank(jnp.ones((D, 1)), 1), gj.Isotropic(1, D)):
        with pytest.raises(ValueError, match="past the limit of d = 20000"):
            getattr(gj.Gaussian(jnp.zeros(D), cov), name)


@pytest.mark.parametrize("sample_count", [1, 3])
def test_gradient_of_a_large_batch_under_vmap_over_points(sample_count, rng):
    factor, noise, x = (
        rng.standard_normal((64, 3, 2)),
        rng.uniform(1, 2, (64, 3)),
        rng.standard_normal((sample_count, 64, 3)),
    )

    def sum_log_prob(factor):
        return jax.vmap(gj.Gaussian(np.zeros(3), gj.LowRank(factor, noise)).log_prob)(x).sum()

    precision = np.linalg.inv(factor @ factor.mT + noise[..., None] * np.eye(3))
    solved_residual = precision @ x[..., None]
    assert_close(
        jax.jit(jax.grad(sum_log_prob))(factor), (solved_residual @ solved_residual.mT - precision).sum(0) @ factor
    )
