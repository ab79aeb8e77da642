"""Conversions from scikit-learn."""

from typing import Any

import numpy as np
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.mixture import GaussianMixture
from sklearn.utils.validation import check_is_fitted

from gaussjax.covariance import Covariance, Isotropic, LowRank
from gaussjax.distributions import Gaussian, Mixture
from gaussjax.interop.roots import build_dense, build_semidefinite, triangularize_root, truncate_matrix, truncate_root
from gaussjax.interop.shared import build_diagonal, build_mixture, make_unsupported_error


def convert(estimator: Any) -> Gaussian | Mixture:
    if not isinstance(estimator, GaussianMixture | FactorAnalysis | PCA | EmpiricalCovariance):
        raise make_unsupported_error(estimator, "GaussianMixture, FactorAnalysis, PCA and the covariance estimators")
    check_is_fitted(estimator)
    if isinstance(estimator, GaussianMixture):
        with np.errstate(divide="ignore"):
            logits = np.log(estimator.weights_)
        return build_mixture(logits, Gaussian(estimator.means_, _convert_components(estimator)))
    if isinstance(estimator, FactorAnalysis):
        return Gaussian(estimator.mean_, _build_low_rank(estimator.components_.T, estimator.noise_variance_))
    if isinstance(estimator, PCA):
        return Gaussian(estimator.mean_, _convert_pca(estimator))
    return Gaussian(estimator.location_, _convert_matrix(estimator.covariance_, estimator.location_))


def _convert_components(mixture: Any) -> Covariance:
    covariances = mixture.covariances_
    if mixture.covariance_type == "diag":
        return build_diagonal(np.sqrt(covariances))
    if mixture.covariance_type == "spherical":
        return Isotropic.from_leaves(build_diagonal(np.sqrt(covariances)).scale, mixture.n_features_in_)
    return build_dense(np.linalg.cholesky(covariances.astype(float)).astype(covariances.dtype))


def _convert_matrix(matrix: np.ndarray, mean: np.ndarray) -> Covariance:
    error = _estimate_rounding_error(np.diagonal(matrix), mean)
    return _build_from_root(truncate_matrix(matrix.astype(float), error), matrix.dtype)


def _convert_pca(pca: Any) -> Covariance:
    axes, explained = pca.components_.T.astype(float), np.maximum(pca.explained_variance_, 0)
    (dim, rank), dtype, noise = axes.shape, pca.components_.dtype, float(pca.noise_variance_)
    root = axes * np.sqrt(explained)
    variance = np.square(root).sum(-1).astype(dtype)
    # This solver, which "auto" selects for tall data, subtracts the squared mean from the second moment.
    is_uncentered = pca.svd_solver == "covariance_eigh" or (
        pca.svd_solver == "auto" and dim <= 1000 and pca.n_samples_ >= 10 * dim
    )
    error = _estimate_rounding_error(variance, pca.mean_)
    if is_uncentered:
        error = np.hypot(error, np.sqrt(8 * np.finfo(dtype).eps) * pca.mean_)
    # The error of a decomposition is relative to its largest singular value.
    error = np.hypot(error, 8 * np.finfo(dtype).eps * np.sqrt(explained.max(initial=0)))
    discarded_error = np.square(error) @ np.maximum(1 - np.square(axes).sum(-1), 0)
    if rank < dim and noise * (dim - rank) > discarded_error:
        factor = axes * np.sqrt(np.maximum(explained - noise, 0))
        return _build_low_rank(factor.astype(dtype), np.full(1, noise, dtype))
    return _build_from_root(truncate_root(root, error), dtype)


def _estimate_rounding_error(variance: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """For each column, the standard deviation that rounding can leave in a direction of no variance."""
    from_sums = np.sqrt(8 * (len(variance) + 2) * np.finfo(variance.dtype).eps * np.maximum(variance, 0), dtype=float)
    from_data = 8 * float(np.finfo(mean.dtype).eps) * np.hypot(mean, np.sqrt(np.maximum(variance, 0)), dtype=float)
    return np.hypot(from_sums, from_data)


def _build_from_root(root: np.ndarray, dtype: np.dtype) -> Covariance:
    if root.shape[-1] == len(root):
        return build_dense(triangularize_root(root).astype(dtype))
    return build_semidefinite(root.astype(dtype))


def _build_low_rank(factor: np.ndarray, noise_variance: np.ndarray) -> LowRank:
    """The square root is taken on the host, since the variance may be outside the range of float32."""
    noise_scale = build_diagonal(np.sqrt(noise_variance)).scale
    checked = LowRank(factor, np.ones_like(noise_variance))
    return LowRank.from_leaves(checked.factor, noise_scale.astype(checked.dtype))
