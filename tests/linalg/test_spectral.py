"""The decompositions that take a batch of small matrices without LAPACK."""

import jax
import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes

from gaussjax import linalg
from tests.helpers import assert_close, map_and_stack


def make_edge_case_roots(rng, d, n=300):
    roots = rng.standard_normal((n, d, d))
    roots[1], roots[2] = 0, np.linalg.qr(roots[2])[0]  # zero, and all singular values equal
    roots[3, -1], roots[4, :, 1:], roots[5, 0] = roots[3, 0], 0, 0  # of lower rank
    roots[6] *= np.logspace(-6, 6, d)[:, None]
    roots[7] *= 1e-15
    roots[8] *= 1e15
    return roots


@pytest.mark.parametrize(
    ("d", "dtype"), [(2, "float32"), (3, "float64"), (7, "float32"), (14, "float32")], indirect=["dtype"]
)
def test_principal_axes(d, dtype, rng):
    roots = make_edge_case_roots(rng, d).astype(dtype)
    expected = np.linalg.svd(roots.astype(float), compute_uv=False) ** 2
    roots[0, 1, 0] = np.nan
    values, axes = (np.asarray(result, float) for result in jax.jit(linalg.principal_axes)(roots))
    assert np.isnan(values[0]).all() and np.isnan(axes[0]).all()
    roots, values, axes, expected = roots[1:].astype(float), values[1:], axes[1:], expected[1:]
    scale, tolerance = np.where(expected[:, :1] == 0, 1, expected[:, :1]), 10 * d * np.finfo(dtype).eps
    assert np.abs(np.sqrt(values / scale) - np.sqrt(expected / scale)).max() < tolerance
    assert np.abs(axes.mT @ axes - np.eye(d)).max() < tolerance
    assert np.abs((axes * values[:, None] @ axes.mT - roots @ roots.mT) / scale[..., None]).max() < tolerance


@pytest.mark.parametrize("d", [2, 13])
@pytest.mark.parametrize("full_rank", [True, False])
def test_procrustes_distance(d, full_rank, dtype, rng):
    a, b = np.eye(d) + rng.standard_normal((2, 70, d, d)) / (3 * d**0.5)
    a[1, :, 0] *= full_rank
    expected = map_and_stack(lambda a, b: np.sum((a - b @ orthogonal_procrustes(b, a)[0]) ** 2), a, b)
    a[0, 0, 0] = np.nan
    actual = jax.jit(linalg.procrustes_distance)(a, b)
    assert np.isnan(actual[0])
    assert_close(actual[1:], expected[1:])
