"""A few shared factors plus independent noise. Densities, samples and conditionals cost O(d r²)."""

import math
from typing import Self

import jax.numpy as jnp

from gaussjax import linalg
from gaussjax.core.annotations import MatrixLike, VarianceLike
from gaussjax.core.checks import require, validate_finite, validate_non_negative
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import multiply_leaves
from gaussjax.core.selection import Selection
from gaussjax.core.shapes import Mask, Matrix, Scalar, Square, Vector, broadcast_batch_shapes, check_ndim, pad_to
from gaussjax.covariance.base import Covariance, Tangent
from gaussjax.covariance.density import combine_log_density
from gaussjax.covariance.diagonal import Diagonal
from gaussjax.covariance.root import Root
from gaussjax.covariance.tangents import compute_log_ratio


class LowRank(Covariance):
    """A low-rank plus diagonal covariance, Σ = W Wᵀ + diag(noise_variance).

    It is the covariance of W z + noise, for r latent factors z ~ N(0, I). A coordinate with zero noise and zero
    loadings is exact. One with a non-zero loading needs positive noise to have a density.

    Args:
        factor: The loadings W, `(..., d, r)`.
        noise_variance: `(..., d)`, non-negative. A scalar or `(..., 1)` is shared by all coordinates.

    Raises:
        ValueError: If the shapes do not match, a value is not finite, or `noise_variance` is negative.

    Examples:
        >>> print(np.asarray(gj.LowRank([[1.0], [2.0]], noise_variance=1.0).matrix).round(3))
        [[2. 2.]
         [2. 5.]]
    """

    _children = ("factor", "noise_scale")
    _event_ndim = 2
    factor: Matrix
    noise_scale: Vector

    @align_labels
    def __init__(self, factor: MatrixLike, noise_variance: VarianceLike) -> None:
        self._store(*_validate_and_factor(factor, noise_variance))

    @property
    def dim(self) -> int:
        return self.factor.shape[-2]

    @property
    def noise_variance(self) -> Vector:
        """The noise variance: `(..., d)`, or `(..., 1)` if all coordinates share it."""
        return self.noise_scale**2

    @property
    def num_parameters(self) -> int:
        rank = min(self.factor.shape[-2:])
        rotations = rank * (rank - 1) // 2
        return math.prod(self.factor.shape[:-2]) * (self.dim * rank - rotations) + self.noise_scale.size

    def rescale(self, factor: Scalar) -> Self:
        return multiply_leaves(self, factor)

    def factorize(self) -> Root:
        return Root(self._get_noise().scale, self.factor)

    def whiten(self, residual: Vector) -> Vector:
        # With V = W / noise and C Cᵀ = I + VᵀV, a square root of I + V Vᵀ is I + V (C + I)⁻¹ Vᵀ.
        ridge, r = self._factor_ridge(), self._get_noise().whiten(residual)
        weights = linalg.solve(_add_identity(ridge.lower), linalg.matvec(ridge.basis, r), transpose=True)
        return r - linalg.matvec(ridge.design, weights)

    def unwhiten(self, z: Vector) -> Vector:
        ridge = self._factor_ridge()
        weights = linalg.solve(_add_identity(ridge.lower), linalg.matvec(ridge.design.mT, z))
        return self._get_noise().unwhiten(z) + linalg.matvec(self.factor, weights)

    def solve(self, residual: Vector) -> Vector:
        factors = self.infer_factors(residual)[0]
        return self._get_noise().solve(residual - linalg.matvec(self.factor, factors))

    def log_det(self) -> Scalar:
        return self._get_noise().log_det() + self._factor_ridge().log_det()

    def rank(self) -> Scalar:
        return self._get_noise().rank()

    def squared_mahalanobis(self, x: Vector, mean: Vector) -> Scalar:
        return self._compute_distance_and_core(x - mean)[0]

    def compute_log_density(self, x: Vector, mean: Vector, masked_count: Scalar | int = 0) -> Scalar:
        distance, core = self._compute_distance_and_core(x - mean)
        log_det = self._get_noise().log_det() + 2 * linalg.log_abs_det(core)
        return combine_log_density(distance, log_det, self.rank() - masked_count)

    def compute_precision_diagonal(self) -> Vector:
        leverage = linalg.squared_norm(self._factor_ridge().basis.mT)
        precision = self._get_noise().compute_precision_diagonal()
        is_exact = jnp.isinf(precision)
        return jnp.where(is_exact, jnp.inf, jnp.where(is_exact, 0, precision) * jnp.maximum(1 - leverage, 0))

    def infer_factors(self, residual: Vector) -> tuple[Vector, Square]:
        """Compute the posterior of the latent factors z, given W z + noise = `residual`.

        With D = diag(noise_variance), it is N(C Wᵀ D⁻¹ residual, C), where C = (I + Wᵀ D⁻¹ W)⁻¹.

        Args:
            residual: `(..., d)`.

        Returns:
            The mean, `(..., r)`, and a square root of C, `(..., r, r)`.

        Raises:
            ValueError: If a coordinate has a non-zero loading and zero noise.
        """
        core, factors = self._solve_ridge(residual)
        return factors, linalg.invert(core).mT

    def marginalize(self, indices: Selection) -> Self:
        noise = self.noise_scale if self._shares_noise() else indices.take_selected(self.noise_scale)
        return self.from_leaves(indices.take_selected(self.factor, -2), noise)

    def condition(self, indices: Selection, residual: Vector) -> tuple[Vector, Self]:
        factors, root = self.marginalize(indices).infer_factors(residual)
        loadings = indices.take_remaining(self.factor, -2)
        noise = self.noise_scale if self._shares_noise() else indices.take_remaining(self.noise_scale)
        return linalg.matvec(loadings, factors), self.from_leaves(linalg.matmul(loadings, root), noise)

    def marginalize_masked(self, mask: Mask) -> Self:
        return self.from_leaves(jnp.where(mask[..., None], self.factor, 0), jnp.where(mask, self.noise_scale, 1))

    def condition_masked(self, residual: Vector, mask: Mask) -> tuple[Vector, Self, Self]:
        marginal = self.marginalize_masked(mask)
        factors, root = marginal.infer_factors(residual)
        loadings = jnp.where(mask[..., None], 0, linalg.matmul(self.factor, root))
        return (
            linalg.matvec(self.factor, factors),
            self.from_leaves(loadings, jnp.where(mask, 0, self.noise_scale)),
            marginal,
        )

    def retract(self, tangent: Tangent) -> Self:
        factor = self.factor + linalg.map_columns(self.unwhiten, tangent[0])
        return self.from_leaves(factor, self.noise_scale * jnp.exp(tangent[1]))

    def inverse_retract(self, other: Self) -> Tangent:
        loadings = linalg.map_columns(self.whiten, other.factor - self.factor)
        return loadings, compute_log_ratio(other.noise_scale, self.noise_scale)

    def _summarize(self) -> str:
        return f"dim={self.dim}, rank={self.factor.shape[-1]}"

    def _shares_noise(self) -> bool:
        return self.noise_scale.shape[-1] != self.dim

    def _get_noise(self) -> Diagonal:
        return Diagonal.from_leaves(jnp.broadcast_to(self.noise_scale, (*self.noise_scale.shape[:-1], self.dim)))

    def _compute_distance_and_core(self, residual: Vector) -> tuple[Scalar, Square]:
        def compute_objective(factors: Vector, cov: LowRank, residual: Vector) -> Scalar:
            # A sum of two squares, which avoids the cancellation in the Woodbury identity.
            return linalg.compute_low_rank_distance(cov._get_noise().scale, cov.factor, residual, factors)

        core, factors = self._solve_ridge(residual)
        return linalg.evaluate_at_minimum(compute_objective, factors, self, residual), core

    def _solve_ridge(self, residual: Vector) -> tuple[Square, Vector]:
        """The core, a triangular factor of the factors' posterior precision; and their posterior mean."""
        return linalg.solve_weighted_ridge(
            self._compute_design(), linalg.safe_reciprocal(self._get_noise().scale), residual
        )

    def _factor_ridge(self) -> linalg.Ridge:
        return linalg.Ridge.from_design(self._compute_design())

    def _compute_design(self) -> Matrix:
        scale = self._get_noise().scale[..., None]
        is_valid = (scale != 0) | (self.factor == 0)
        require(
            is_valid.all(-1),
            "noise_variance",
            "is a zero variance on a coordinate that has a non-zero loading, so LowRank has no density there",
            "Make it positive, or use gj.Semidefinite.from_root.",
        )
        return set_nan_unless(is_valid, self.factor / jnp.where(scale == 0, 1, scale))


def _add_identity(matrix: Square) -> Square:
    return matrix + jnp.eye(matrix.shape[-1], dtype=matrix.dtype)


@operation
def _validate_and_factor(factor: MatrixLike, noise_variance: VarianceLike) -> tuple[Matrix, Vector]:
    check_ndim(factor, "factor", "d, r", "For a single factor, pass factor[:, None].")
    noise = jnp.atleast_1d(noise_variance)
    if noise.shape[-1] not in (1, factor.shape[-2]):
        raise ValueError(
            f"noise_variance must have {factor.shape[-2]} entries, one for each row of factor, or 1 on its "
            f"last axis, but has shape {noise.shape}."
        )
    ndim = len(broadcast_batch_shapes(factor=factor.shape[:-2], noise_variance=noise.shape[:-1]))
    scale = linalg.safe_sqrt(validate_non_negative(noise, "noise_variance"))
    return pad_to(validate_finite(factor, "factor"), ndim + 2), pad_to(scale, ndim + 1)
