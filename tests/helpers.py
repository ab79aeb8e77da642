"""Inputs, published data and comparisons that the tests share."""

import contextlib
import functools
import json
import pathlib

import jax
import numpy as np
import pytest
import scipy.linalg

import gaussjax as gj
from gaussjax.linalg.backends.base import Backend

ROOT = pathlib.Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
KEY = np.zeros(2, np.uint32)  # a raw key, so that importing this starts no backend


def covariance(rng, d, batch=()):
    root = rng.standard_normal((*batch, d, d))
    return root @ root.mT / d + 0.5 * np.eye(d)


def _make_diagonal(variance):
    return variance[..., None] * np.eye(variance.shape[-1])


def _sample_positive(rng, *shape):
    return rng.uniform(0.5, 2, shape)


class Equicorrelated(gj.Covariance, leaves={"log_scales": 1}, static=["dim"]):
    """A user's structure, with only the required methods."""

    def _multiply(self, x, power):
        parallel, orthogonal = jax.numpy.split(jax.numpy.exp(power * self.log_scales), 2, -1)
        mean = x.mean(-1, keepdims=True)
        return parallel * mean + orthogonal * (x - mean)

    def whiten(self, residual):
        return self._multiply(residual, -1)

    def unwhiten(self, z):
        return self._multiply(z, 1)

    def solve(self, residual):
        return self._multiply(residual, -2)

    def log_det(self):
        return 2 * (self.log_scales[..., 0] + (self.dim - 1) * self.log_scales[..., 1])


def _make_equicorrelated(log_scales, d):
    parallel, orthogonal = np.moveaxis(np.exp(2 * log_scales), -1, 0)[..., None, None]
    return parallel / d + orthogonal * (np.eye(d) - 1 / d)


def _get_factor_sizes(d):
    return (d // 2, 2) if d % 2 == 0 else (d, 1)


def _make_factors(rng, d, batch):
    return tuple(covariance(rng, size, batch) for size in _get_factor_sizes(d))


def make_kronecker_matrix(left, right, noise_variance=0.0):
    product = left[..., :, None, :, None] * right[..., None, :, None, :]
    d = left.shape[-1] * right.shape[-1]
    return product.reshape(*product.shape[:-4], d, d) + np.asarray(noise_variance)[..., None, None] * np.eye(d)


def _make_blocks(rng, d, batch):
    count, size = _get_factor_sizes(d)
    return (covariance(rng, size, (*batch, count)),)


def make_block_matrix(blocks):
    return np.vectorize(lambda b: scipy.linalg.block_diag(*b), signature="(k,b,b)->(d,d)")(blocks)


# For each structure: its class, random arguments for it, and the equivalent dense matrix.
# One line here puts a new structure through the whole conformance suite.
STRUCTURES = {
    "Dense": (gj.Dense, lambda rng, d, b: (covariance(rng, d, b),), lambda m: m),
    "Diagonal": (gj.Diagonal, lambda rng, d, b: (_sample_positive(rng, *b, d),), _make_diagonal),
    "Isotropic": (
        gj.Isotropic,
        lambda rng, d, b: (_sample_positive(rng, *b), d),
        lambda v, d: v[..., None, None] * np.eye(d),
    ),
    "LowRank": (
        gj.LowRank,
        lambda rng, d, b: (rng.standard_normal((*b, d, 2)), _sample_positive(rng, *b, d)),
        lambda w, v: w @ w.mT + _make_diagonal(v),
    ),
    "Precision": (gj.Precision, lambda rng, d, b: (covariance(rng, d, b),), np.linalg.inv),
    "Semidefinite": (gj.Semidefinite, lambda rng, d, b: (covariance(rng, d, b),), lambda m: m),
    "Kronecker": (gj.Kronecker, _make_factors, make_kronecker_matrix),
    "Kronecker with noise": (
        gj.Kronecker,
        lambda rng, d, b: (*_make_factors(rng, d, b), _sample_positive(rng, *b)),
        make_kronecker_matrix,
    ),
    "BlockDiagonal": (gj.BlockDiagonal, _make_blocks, make_block_matrix),
    "Equicorrelated": (Equicorrelated, lambda rng, d, b: (rng.uniform(-0.3, 0.3, (*b, 2)), d), _make_equicorrelated),
}

each_structure = pytest.mark.parametrize("structure", STRUCTURES)


def make_covariance_and_matrix(structure, rng, d, batch=()):
    """A covariance of that structure, and its matrix in float64."""
    covariance_class, arguments, matrix = STRUCTURES[structure]
    args = arguments(rng, d, batch)
    return covariance_class(*args), matrix(*args)


def gaussian(structure, rng, d, batch=()):
    cov, matrix = make_covariance_and_matrix(structure, rng, d, batch)
    mean = rng.standard_normal((*batch, d))
    return gj.Gaussian(mean, cov), mean, matrix


def moments(d):
    return d.mean, d.covariance_matrix


def assert_close(actual, expected, tolerance=None):
    """Compare shapes and values per leaf. `tolerance` is relative to the largest entry, and defaults by dtype."""
    leaves = jax.tree.leaves_with_path(actual, is_leaf=lambda node: isinstance(node, list))
    expected_leaves = jax.tree.leaves(expected, is_leaf=lambda node: isinstance(node, list))
    for (path, actual_leaf), expected_leaf in zip(leaves, expected_leaves, strict=True):
        actual_leaf, expected_leaf, leaf_path = (
            np.asarray(actual_leaf),
            np.asarray(expected_leaf, float),
            jax.tree_util.keystr(path),
        )
        assert actual_leaf.shape == expected_leaf.shape, leaf_path
        assert not np.isnan(expected_leaf).any(), leaf_path
        relative_tolerance = tolerance or (3e-5 if actual_leaf.dtype == np.float32 else 1e-10)
        scale = np.abs(expected_leaf[np.isfinite(expected_leaf)]).max(initial=0) or 1
        np.testing.assert_allclose(
            actual_leaf, expected_leaf, rtol=0, atol=relative_tolerance * scale, err_msg=leaf_path
        )


def map_and_stack(function, *batches):
    """Apply `function` to each element along the first axis of `batches`, and stack the results."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *map(function, *batches))


@functools.cache
def published(name):
    """A public data set as an array with NaN for missing values, and its published answers."""
    if not (DATA / "answers.json").exists():
        pytest.skip(f"the public data sets are not in {DATA}")
    import pandas as pd

    entry = json.loads((DATA / "answers.json").read_text())["datasets"][name]
    return pd.read_csv(DATA / entry["file"]).select_dtypes("number"), entry["answers"]


def assert_published(actual, answer):
    np.testing.assert_allclose(actual, answer["value"], rtol=answer.get("rtol", 0), atol=answer.get("atol", 0))


def with_gradient(function):
    def evaluate_with_vjp(*args):
        results, apply_vjp = jax.vjp(function, *args)
        return results, apply_vjp(results)

    return evaluate_with_vjp


@contextlib.contextmanager
def record_kernels():
    """The set of (back end, operation, kernel) for what is lowered in the block."""
    selected, run = set(), Backend.run

    def run_and_record(backend, operation, *operands, **options):
        kernel = backend.select_kernel(backend, operation, *operands, **options)
        selected.add((backend.name, operation, kernel and kernel.__name__))
        return run(backend, operation, *operands, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Backend, "run", run_and_record)
        yield selected
