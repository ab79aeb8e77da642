"""The linearly independent rows of a root, through which a singular covariance is solved and conditioned."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core.nan import fill_where, propagate_nan
from gaussjax.core.shapes import Mask, Matrix, Scalar, Square, Vector, check_dense_size, is_at_least
from gaussjax.covariance.validation import SAMPLE_RANK_THRESHOLD

_SUPPORT_STDDEVS = 4  # of the largest variance that the rank rule discards
_MAX_UNREFINED_COLUMNS = 128
_MAX_SUMMATION_ERROR = 1024  # in eps of a row's norm; equal terms, as in one-hot data, round the same way each time


class Span(NamedTuple):
    """Linearly independent rows of a root, factored as L Q. They are what the other rows are regressed on."""

    keep: Mask
    lower: Square
    basis: Matrix

    @classmethod
    def from_rows(cls, root: Matrix, keep: Mask) -> "Span":
        return cls(keep, *linalg.reorthogonalize(*linalg.lq(root, keep, graded=True), keep))

    @classmethod
    def find(cls, root: Matrix, among: Mask | None = None, tolerance: Vector | None = None) -> "Span":
        check_dense_size(root.shape[-2])
        return cls.from_rows(root, linalg.find_independent_rows(root, among, tolerance))

    def whiten(self, residual: Vector) -> Vector:
        return linalg.solve(
            self.lower, jnp.where(self.keep, residual, propagate_nan(jnp.zeros_like(residual), residual))
        )

    def compute_loadings(self, root: Matrix) -> Matrix:
        """How each row of `root` depends on the whitened coordinates."""
        return linalg.matmul(root, self.basis.mT)

    def predict(self, root: Matrix, residual: Vector) -> Vector:
        return linalg.matvec(root, linalg.matvec(self.basis.mT, self.whiten(residual)))

    def compute_remainder(self, root: Matrix) -> Matrix:
        """The part of each row that these rows leave unexplained."""
        return root - linalg.matmul(self.compute_loadings(root), self.basis)

    def compute_factor(self, root: Matrix) -> Square:
        """The loadings of the `root` that was factored. The kept rows come from L, whose small entries are accurate."""
        return jnp.where(self.keep[..., None], self.lower, self.compute_loadings(root))

    def compute_weights(self, root: Matrix) -> Square:
        """The regression weights of each row of the `root` that was factored on the kept rows."""
        weights = linalg.solve_rows(self.lower, self.compute_loadings(root), transpose=True)
        return jnp.where(self.keep[..., None], jnp.eye(root.shape[-2], dtype=root.dtype), weights)

    def compute_log_det(self, root: Matrix) -> Scalar:
        """The log pseudo-determinant of root rootᵀ, for the `root` that was factored."""
        # The factor is weights · L, and the Gram matrix of the weights is well conditioned in the rows' own units.
        lower, _ = linalg.lq(self.compute_weights(root).mT, self.keep, graded=True)
        log_det = 2 * (linalg.log_abs_det(self.lower) + linalg.log_abs_det(lower))
        return propagate_root_nan(log_det[..., None], root)[..., 0]

    def compute_distance(self, root: Matrix, x: Vector, mean: Vector, scale: Vector, truncated: Vector) -> Scalar:
        """The squared distance under root rootᵀ, for the `root` that was factored; infinite off the support.

        Args:
            root: `(..., d, m)`.
            x: `(..., d)`.
            mean: `(..., d)`.
            scale: `(..., d)`, the norm of each row before any cancellation.
            truncated: `(..., d)`, the part of `scale` from which the rank rule may have discarded variance.
        """
        z = self.whiten(linalg.compute_residual(x, mean))
        is_off = _is_off_support(*lax.stop_gradient((root, self, x, mean, z, scale, truncated)))
        return linalg.squared_norm(propagate_root_nan(z, root)) + fill_where(is_off, jnp.inf, root.dtype)


def compress_wide_root(root: Matrix) -> Square:
    """A square root of root rootᵀ in which a dependent row keeps a residual of only a few eps.

    `lq` leaves hundreds of eps after long sums, so each row that may be dependent is factored again as its residual.
    """
    lower = linalg.lq(root)[0]
    if not is_at_least(root.shape[-1], _MAX_UNREFINED_COLUMNS + 1):
        return lower
    span = Span.find(lower, tolerance=_MAX_SUMMATION_ERROR * jnp.finfo(root.dtype).eps * linalg.norm(lower))
    weights = jnp.where(span.keep[..., None], 0, span.compute_weights(lower))
    refined = linalg.lq(root - linalg.matmul(weights, root))[0]
    return refined + linalg.matmul(weights, refined)


def propagate_root_nan(vector: Vector, root: Matrix) -> Vector:
    """The rank rule skips rows of NaN, which must not hide them."""
    return propagate_nan(vector, root.sum((-2, -1))[..., None])


def _is_off_support(
    root: Matrix, span: Span, x: Vector, mean: Vector, z: Vector, scale: Vector, truncated: Vector
) -> Array:
    """Does a determined coordinate miss its value by more than rounding and discarded variance explain?"""
    eps, weights = float(jnp.finfo(x.dtype).eps), span.compute_weights(root)
    spread = scale * (1 + linalg.norm(z)[..., None])
    rounding = 4 * eps * (jnp.abs(x) + jnp.abs(mean)) + linalg.get_rounding_level(root) * spread
    combined = jnp.hypot(truncated, linalg.norm(weights * truncated[..., None, :]))
    discarded = _SUPPORT_STDDEVS * (SAMPLE_RANK_THRESHOLD * eps) ** 0.5 * combined
    error = jnp.abs(x - mean - linalg.matvec(span.compute_loadings(root), z))
    return jnp.any(~span.keep & (error > discarded + rounding + linalg.matvec(jnp.abs(weights), rounding)), -1)
