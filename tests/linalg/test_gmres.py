import jax
import numpy as np
import pytest

from gaussjax import linalg
from tests.helpers import assert_close


@jax.jit
def solve(matrix, target):
    return linalg.solve_by_gmres(lambda x: linalg.matvec(matrix, x), target)


@pytest.mark.parametrize("size", [3, 300])
def test_against_a_direct_solve_in_any_unit(size, x64, rng):
    """At 300 it restarts."""
    matrix, target = np.diag(np.geomspace(1, 1e3, size)) + rng.standard_normal((size, size)) / 30, rng.random(size)
    for unit in (1e-30, 1e30):
        assert_close(solve(unit * matrix, target / unit), np.linalg.solve(matrix, target) / unit**2, 1e-6)


def test_singular_systems():
    matrix = np.diag([1.0, 2, 0])
    assert_close(solve(matrix, np.array([1.0, 1, 0])), [1, 0.5, 0], 1e-6)
    assert not solve(matrix, np.zeros(3)).any()
    assert np.isnan(solve(matrix, np.array([0.0, 0, 1]))).all()
