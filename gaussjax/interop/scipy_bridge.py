"""Conversions to and from SciPy."""

from typing import Any

import numpy as np
from scipy import stats

from gaussjax.covariance import Covariance, factorize
from gaussjax.distributions import Gaussian, StudentT
from gaussjax.interop.roots import build_dense, build_semidefinite, compute_rank, triangularize_root, truncate_matrix
from gaussjax.interop.shared import from_normal, make_unsupported_error

_EPS = float(np.finfo(np.float64).eps)
# SciPy's thresholds, as fractions of the largest eigenvalue: for a zero eigenvalue, and for distance from the support.
_RANK_THRESHOLD = 1e6 * _EPS
_SUPPORT_THRESHOLD = 1e9 * _EPS
_LOG_DENSITY_TOLERANCE = 1e-3


def export(g: Any) -> Any:
    if not isinstance(g, Gaussian | StudentT):
        raise make_unsupported_error(g, "a Gaussian and a StudentT")
    if g.batch_shape:
        raise ValueError(f"SciPy has no batches, and g has batch shape {g.batch_shape}. Convert g[i].")
    center, cov = (g.mean, g.cov) if isinstance(g, Gaussian) else (g.loc, g.scale)
    expected = float(g.log_prob(center))
    mean, root, rank = np.asarray(center, float), np.asarray(factorize(cov).to_matrix(), float), int(compute_rank(cov))
    if isinstance(g, StudentT):
        peer = _freeze_student_t(mean, root @ root.T, float(g.dof))
    elif rank == g.dim:
        peer = stats.multivariate_normal(mean, stats.Covariance.from_cholesky(triangularize_root(root)))
    else:
        peer = stats.multivariate_normal(mean, _export_singular(mean, root, rank), allow_singular=True)
    actual = float(peer.logpdf(mean))
    if not abs(actual - expected) <= _LOG_DENSITY_TOLERANCE * (g.dim + abs(expected) / 10):
        raise ValueError(
            f"SciPy's log density at the center of g would be {actual:.6g}, not {expected:.6g}. "
            "Standardize the coordinates, or take a marginal of full rank."
        )
    return peer


def convert(d: Any) -> Any:
    if isinstance(d, type(stats.multivariate_normal())):
        return Gaussian(d.mean, _convert_covariance(d.cov_object))
    if isinstance(d, type(stats.multivariate_t())):
        _freeze_student_t(d.loc, d.shape, d.df)
        return StudentT(d.df, d.loc, build_dense(np.linalg.cholesky(d.shape)))
    if isinstance(getattr(d, "dist", None), type(stats.norm)):
        return _convert_norm(*d.args, **d.kwds)
    raise make_unsupported_error(d, "a frozen multivariate_normal, multivariate_t and norm")


def _convert_norm(loc: Any = 0.0, scale: Any = 1.0) -> Gaussian:
    """From the arguments of `stats.norm`, whose `std` squares the scale."""
    if np.any(np.asarray(scale) == 0):
        raise ValueError("scale must be positive: SciPy's norm has no density at scale 0.")
    return from_normal(np.asarray(loc, float), np.asarray(scale, float), 0)


def _freeze_student_t(loc: np.ndarray, scale_matrix: np.ndarray, dof: float) -> Any:
    try:
        return stats.multivariate_t(loc, scale_matrix, dof)
    except np.linalg.LinAlgError:
        raise ValueError(
            f"The scale matrix is singular to SciPy (its condition number exceeds {1 / _RANK_THRESHOLD:.1e}), and "
            "multivariate_t is then not a density on the support. Standardize the coordinates, or take a marginal "
            "of full rank."
        ) from None


def _export_singular(mean: np.ndarray, root: np.ndarray, rank: int) -> Any:
    """A SciPy covariance with the rank given explicitly, since SciPy's own rank depends on the units."""
    if np.count_nonzero(root.any(-1)) == rank and np.count_nonzero(root @ root.T) == rank:
        return stats.Covariance.from_diagonal(np.square(root).sum(-1))
    vectors, stddev, _ = np.linalg.svd(root)
    # SciPy compares a distance with a multiple of a variance, so its support is right only at moderate scales.
    tolerance = _SUPPORT_THRESHOLD * stddev[0] ** 2
    row_norms = np.linalg.norm(root, axis=-1)
    smallest = row_norms[row_norms > 0].min(initial=stddev[rank - 1])
    if not 4 * _EPS * (np.linalg.norm(mean) + 10 * stddev[0]) < tolerance < 0.01 * smallest:
        raise ValueError(
            f"SciPy cannot resolve the support of g, which is singular with standard deviations from "
            f"{smallest:.3g} to {stddev[0]:.3g}: its tolerance would be {tolerance:.3g}. "
            "Standardize the coordinates, or take a marginal of full rank."
        )
    return stats.Covariance.from_eigendecomposition((np.pad(stddev[:rank] ** 2, (0, len(mean) - rank)), vectors))


def _convert_covariance(cov: Any) -> Covariance:
    dim = cov.shape[-1]
    if cov.rank == dim:
        # `whiten` defines SciPy's density, and keeps the accuracy of a factor that the user gave.
        return build_dense(triangularize_root(np.linalg.inv(cov.whiten(np.eye(dim))).T))
    matrix = np.asarray(cov.covariance, float)
    root = truncate_matrix(matrix, np.sqrt(_RANK_THRESHOLD * np.maximum(np.diagonal(matrix), 0)))
    if root.shape[-1] != cov.rank:
        raise ValueError(
            f"d has rank {cov.rank} to SciPy, whose threshold depends on the units, but its correlation matrix has "
            f"rank {root.shape[-1]}. Standardize the coordinates, or use gj.Gaussian(d.mean, gj.Semidefinite(d.cov))."
        )
    return build_semidefinite(root)
