"""Tangent towards the most likely `LowRank` covariance, given a root R of the sample covariance."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax import linalg
from gaussjax.core.shapes import Matrix, Vector
from gaussjax.covariance.dense import Dense
from gaussjax.covariance.low_rank import LowRank
from gaussjax.covariance.root import compute_cholesky

_MAX_DENSE_DIM = 64
_MAX_FLOOR_JUMP = 100  # as a multiple of the floor


def compute_noise_floor(variances: Vector) -> Vector:
    """Below this, float32 cannot tell whether a noise variance should grow or shrink."""
    return variances * (1e-4 if variances.dtype == jnp.float32 else 1e-6)


def initialize_loadings(root: Matrix, rank: int, floor: Vector) -> LowRank:
    """Noise near what regression on the other columns leaves (Jöreskog's start), and the best loadings for it."""
    variances = jnp.maximum(linalg.squared_norm(root), floor)
    # A little noise keeps the regression defined when the sample covariance is singular.
    unexplained = 1 / LowRank.from_leaves(root, jnp.sqrt(0.01 * variances)).compute_precision_diagonal()
    scale = jnp.sqrt(jnp.maximum((1 - rank / (2 * root.shape[-2])) * unexplained, floor))
    padded = jnp.pad(root, [(0, 0)] * (root.ndim - 1) + [(0, max(rank - root.shape[-1], 0))])
    eigenvalues, axes = linalg.principal_axes(padded / scale[..., None])
    lengths = jnp.sqrt(jnp.maximum(eigenvalues[..., None, :rank] - 1, 0.01))  # a zero column would stay zero
    return LowRank.from_leaves(scale[..., None] * axes[..., :rank] * lengths, scale)


def update_loadings(cov: LowRank, root: Matrix, floor: Vector) -> tuple[LowRank, Array]:
    """A covariance at least as likely, and whether some noise is on its floor."""
    # The loadings, by parameter-expanded EM: regress on the factors, then make their covariance I again.
    scores = linalg.map_columns(lambda column: cov.infer_factors(column)[0], root)
    factor_root = linalg.lq(linalg.concatenate([scores, cov.infer_factors(root[..., 0])[1]], -1))[0]
    cov = LowRank.from_leaves(linalg.solve_rows(factor_root, linalg.matmul(root, scores.mT)), cov.noise_scale)
    # The noise, by Zhou et al.'s (2019) multiplicative step. EM's own step converges slowly as the noise nears 0.
    squared_scores = linalg.squared_norm(linalg.map_columns(cov.solve, root))
    precisions = jnp.maximum(cov.compute_precision_diagonal(), jnp.finfo(cov.dtype).eps / cov.noise_variance)
    noise = cov.noise_variance * jnp.sqrt(squared_scores / precisions)
    # Near the floor even that step gains less than rounding, so a variance whose own optimum is below it moves there.
    optimum = cov.noise_variance + (squared_scores / precisions - 1) / precisions
    noise = jnp.where((optimum < floor) & (noise < _MAX_FLOOR_JUMP * floor), 0, noise)
    return LowRank.from_leaves(cov.factor, jnp.sqrt(jnp.maximum(noise, floor))), jnp.any(noise <= 1.5 * floor, -1)


def rotate_to_canonical(cov: LowRank) -> LowRank:
    """Rotate the factors so that WᵀΨ⁻¹W is diagonal and descending, with signs that ignore units."""
    scale = cov.noise_scale[..., None]
    rotated = linalg.matmul(cov.factor / scale, linalg.principal_axes((cov.factor / scale).mT)[1])
    return LowRank.from_leaves(scale * linalg.normalize_signs(rotated), cov.noise_scale)


def densify_low_rank(model: Any) -> Any:
    """The same distribution with `Dense` in place of a small `LowRank` covariance.

    The rounding error of a `LowRank` gradient is eps over the smallest noise variance, which stops a line search
    when the maximum has zero noise in some column.
    """

    def is_low_rank(node: Any) -> bool:
        return isinstance(node, LowRank)

    def convert(node: Any) -> Any:
        return Dense.from_leaves(compute_cholesky(node)) if is_low_rank(node) else node

    return jax.tree.map(convert, model, is_leaf=is_low_rank) if model.dim <= _MAX_DENSE_DIM else model
