import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import gaussjax as gj
from tests.helpers import assert_close


def get_fields(m):
    return m.count, m.mean, m.covariance


def compute_expected(x):
    return len(x), x.mean(0), np.atleast_2d(np.cov(x.T, ddof=0))


def test_weights_are_frequencies(dtype, rng):
    x, counts = rng.standard_normal((9, 3)), rng.integers(0, 4, (2, 9))
    assert_close(get_fields(gj.Moments.from_data(x, counts)[1]), compute_expected(np.repeat(x, counts[1], 0)))


def test_empty_moments_are_the_identity_of_merge(rng):
    x = rng.standard_normal((5, 2)) + 1e3
    nonempty, empty = gj.Moments.from_data(x), gj.Moments.from_data(x[:0])
    assert_close(get_fields(empty.merge(nonempty).merge(empty)), get_fields(nonempty), 1e-12)
    assert_close(get_fields(empty.merge(empty)), (0, np.zeros(2), np.zeros((2, 2))))


def test_all_reduce(rng):
    x = rng.standard_normal((3, 6, 2)) + np.arange(3)[:, None, None]
    merged = jax.vmap(lambda rows: gj.Moments.from_data(rows).all_reduce("part"), axis_name="part")(x)
    assert_close(get_fields(merged[0]), compute_expected(x.reshape(-1, 2)))


@pytest.mark.parametrize(("n", "d"), [(50_000_000, 2), (3_000_001, 5)])
@pytest.mark.slow
def test_float32_accuracy_over_many_rows(n, d, rng):
    block = (rng.standard_normal((n // 50 + 1, d)) + 100).astype(np.float32)
    x = np.resize(block, (n, d))
    chunks = [gj.Moments.from_data(chunk) for chunk in np.array_split(x, 50)]
    # The float64 answer from the block and its repeats, without a float64 copy of all the rows.
    repeats = np.bincount(np.arange(n % len(block)), minlength=len(block)) + n // len(block)
    expected = n, np.average(block.astype(float), 0, repeats), np.cov(block.T.astype(float), fweights=repeats, ddof=0)
    merged = chunks[0]
    for chunk in chunks[1:]:
        merged = merged.merge(chunk)
    assert_close((get_fields(gj.Moments.from_data(x)), get_fields(merged)), (expected, expected), 1e-5)


def test_constant_column_has_exactly_zero_variance(rng):
    for n in (7, 40_000):
        x = np.column_stack([np.full(n, 0.1), rng.standard_normal(n), np.full(n, 12345.678)])
        for weights in (None, rng.random(n)):
            assert not gj.Moments.from_data(x, weights).covariance[::2].any()


def test_derivatives(x64, rng):
    def merged(x, weights):
        return get_fields(gj.Moments.from_data(x, weights).merge(gj.Moments.from_data(jnp.sin(x))))

    check_grads(jax.jit(merged), (rng.standard_normal((5, 2)), rng.random(5)), order=2, modes=["rev"], eps=1e-5)
