"""Maximum likelihood in closed form."""

import jax.numpy as jnp
from jax import Array

from gaussjax import linalg
from gaussjax.core.annotations import RowsLike, ScalarLike, WeightsLike
from gaussjax.core.checks import Index, require
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.shapes import Scalar
from gaussjax.covariance import Covariance, Dense, LowRank, Semidefinite, is_diagonal
from gaussjax.covariance.scatter import check_structure, needs_full_rank
from gaussjax.distributions import Gaussian
from gaussjax.estimation.dataset import (
    check_enough_rows,
    check_rank,
    compute_centered_root,
    require_rows,
    require_varying_columns,
)
from gaussjax.moments import Moments, summarize


@operation
def mle(
    data: RowsLike | Moments,
    structure: type[Covariance] = Dense,
    *,
    weights: WeightsLike | None = None,
    ddof: ScalarLike | float = 0,
) -> Gaussian:
    """The maximum-likelihood Gaussian.

    Args:
        data: Rows `(..., n, d)`, or their `Moments`.
        structure: `Dense`, `Diagonal`, `Isotropic`, `Precision` or `Semidefinite`.
        weights: `(..., n)`, how many times each row counts.
        ddof: The scatter is divided by n − ddof. With 1 the covariance is unbiased. If positive, it must be at
            least 0.5 below n, the number of rows or the sum of `weights`.

    Returns:
        A `Gaussian` with the sample mean, and the sample covariance in `structure`.

    Raises:
        ValueError: If `data` is empty, or its covariance is singular and `structure` cannot be.

    Examples:
        >>> g = gj.mle([[1.0], [3.0]])
        >>> print(f"{g.mean[0]:.1f} {g.variance[0]:.1f}")
        2.0 1.0
    """
    check_structure(structure)
    if needs_full_rank(structure):
        check_enough_rows(data)
    count, mean, scatter = summarize(data, weights, correlated=not is_diagonal(structure))
    is_valid = require_rows(count) & _check_ddof(count, ddof)
    is_valid &= require_varying_columns(linalg.diagonal(scatter) if not is_diagonal(structure) else scatter, structure)
    correction = count / (count - ddof)
    scatter = scatter * correction.reshape(correction.shape + (1,) * (1 if is_diagonal(structure) else 2))
    cov: Covariance
    if issubclass(structure, Semidefinite) and not isinstance(data, Moments):
        row_weights = jnp.ones((), data.dtype) if weights is None else weights
        fractions = row_weights / linalg.replace_zeros(count - ddof)[..., None]
        centered = (data - mean[..., None, :]).mT * jnp.sqrt(fractions)[..., None, :]
        cov = structure.from_centered_rows(centered, mean, scatter)
    else:
        cov = structure.from_scatter(scatter)  # type: ignore[attr-defined]
    return set_nan_unless(is_valid, Gaussian.from_broadcast_leaves(mean, cov))


def _check_ddof(count: Scalar, ddof: Scalar | float) -> Array:
    """With weights that sum to `ddof`, count − ddof is rounding error, and may be positive."""
    counts, ddofs = jnp.broadcast_arrays(count, ddof)

    def describe_count(index: Index) -> str:
        return f"ddof is {ddofs[index]:.6g}, and the weights sum to {counts[index]:.6g}"

    problem = "must be below the number of rows by at least 0.5"
    remedy = (
        "Weights count repeats of a row, and are 1 by default: scale them to sum to the sample size, or use ddof=0."
    )
    return require(~((ddofs > 0) & (counts - ddofs < 0.5)), "ddof", problem, remedy, describe_count)


@operation
def ppca(data: RowsLike | Moments, rank: int, *, weights: WeightsLike | None = None) -> Gaussian:
    """Probabilistic PCA: the most likely `LowRank` Gaussian with one noise variance.

    The loadings are the leading principal axes, and the noise is the mean variance along the others
    (Tipping and Bishop, 1999). With fewer rows than columns, no d × d array is made.

    Args:
        data: Rows `(..., n, d)`, or their `Moments`.
        rank: The number of factors, below d.
        weights: `(..., n)`, how many times each row counts.

    Returns:
        A `LowRank` Gaussian.

    Raises:
        ValueError: If `rank` is not below d, or `data` lies within `rank` dimensions.

    Examples:
        >>> g = gj.ppca(gj.Moments(10, np.zeros(3), np.diag([9.0, 1.0, 3.0])), rank=1)
        >>> print(f"{g.cov.noise_variance[0]:.1f}")
        2.0
    """
    count, mean, root = compute_centered_root(data, weights)
    dim = mean.shape[-1]
    check_rank(rank, dim)
    if rank >= root.shape[-1] - 1 and root.shape[-1] < dim:
        raise ValueError(f"rank {rank} leaves no noise to estimate from {root.shape[-1]} rows. Lower the rank.")
    is_valid = require_rows(count)
    variances, axes = linalg.principal_axes(root)
    noise = variances[..., rank:].sum(-1, keepdims=True) / (dim - rank)
    # Beside the columns' own variances, so that a column in small units still counts.
    columns = linalg.squared_norm(root)
    rounding = 4 * jnp.finfo(root.dtype).eps * jnp.min(jnp.where(columns == 0, jnp.inf, columns), -1)
    problem = f"lies within {rank} dimensions, which leaves no noise"
    is_valid &= require(
        noise[..., 0] > rounding, "data", problem, "Lower the rank, or use gj.mle(data, gj.Semidefinite)."
    )
    factor = axes[..., :rank] * linalg.safe_sqrt(jnp.maximum(variances[..., None, :rank] - noise[..., None], 0))
    return set_nan_unless(is_valid, Gaussian.from_broadcast_leaves(mean, LowRank(factor, noise)))
