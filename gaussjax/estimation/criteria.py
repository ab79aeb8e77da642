"""Information criteria, for choosing between models. Lower is better."""

import jax.numpy as jnp

from gaussjax.core.annotations import MaskLike, PointLike, WeightsLike
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.shapes import Scalar
from gaussjax.distributions import Distribution
from gaussjax.estimation.dataset import require_rows
from gaussjax.moments import Moments


@operation
def aic(
    model: Distribution, data: PointLike | Moments, *, mask: MaskLike | None = None, weights: WeightsLike | None = None
) -> Scalar:
    """Akaike's criterion: 2 · num_parameters − 2 · log-likelihood.

    Args:
        model: A `Gaussian`, `Mixture` or `StudentT`.
        data: Rows `(..., n, d)`, or `Moments` for a Gaussian.
        mask: True where a value was observed.
        weights: `(..., n)`, how many times each row counts.

    Returns:
        `(...)`. Lower is better.

    Raises:
        ValueError: If `data` does not match `model`.

    Examples:
        >>> print(f"{gj.aic(gj.Gaussian([0.0], [[1.0]]), [[1.0], [-1.0]]):.2f}")
        9.68
    """
    return 2 * model.num_parameters - 2 * model.log_likelihood(data, mask=mask, weights=weights)


@operation
def bic(
    model: Distribution, data: PointLike | Moments, *, mask: MaskLike | None = None, weights: WeightsLike | None = None
) -> Scalar:
    """Schwarz's criterion: log n · num_parameters − 2 · log-likelihood. An empty row does not count in n.

    Args:
        model: A `Gaussian`, `Mixture` or `StudentT`.
        data: Rows `(..., n, d)`, or `Moments` for a Gaussian.
        mask: True where a value was observed.
        weights: `(..., n)`, how many times each row counts.

    Returns:
        `(...)`. Lower is better.

    Raises:
        ValueError: If `data` is empty or does not match `model`.

    Examples:
        >>> print(f"{gj.bic(gj.Gaussian([0.0], [[1.0]]), [[1.0], [-1.0]]):.2f}")
        7.06
    """
    log_likelihood = model.log_likelihood(data, mask=mask, weights=weights)
    if isinstance(data, Moments):
        count = data.count
    else:
        row_weights = jnp.ones(data.shape[-2], data.dtype) if weights is None else weights
        count = jnp.sum(row_weights if mask is None else row_weights * mask.any(-1), -1)
    return set_nan_unless(require_rows(count), jnp.log(count)) * model.num_parameters - 2 * log_likelihood
