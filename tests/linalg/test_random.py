import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gaussjax import linalg
from tests.helpers import KEY


@pytest.mark.parametrize("sampler", [jax.random.normal, jax.random.uniform])
def test_samples_equal_jax_random(sampler, dtype):
    def sample_with_both(key):
        return linalg.draw(sampler, key, (77, 7), dtype), sampler(key, (77, 7), dtype)

    np.testing.assert_array_equal(*jax.jit(jax.vmap(sample_with_both))(jax.random.split(KEY, 3)))


def test_samples_equal_jax_random_for_other_prng_implementations():
    def sample_with_both(key):
        return linalg.draw(jax.random.normal, key, (999,), jnp.float32), jax.random.normal(key, (999,), jnp.float32)

    np.testing.assert_array_equal(*sample_with_both(jax.random.key(1, impl="rbg")))
    with jax.threefry_partitionable(False):
        np.testing.assert_array_equal(*sample_with_both(jax.random.key(1)))
