"""The estimation protocol: a structure that has a class method `from_scatter` is fitted in closed form."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from gaussjax import linalg
from gaussjax.core.shapes import Square, Vector
from gaussjax.covariance.base import Covariance
from gaussjax.covariance.dense import Dense
from gaussjax.covariance.diagonal import Diagonal, is_diagonal
from gaussjax.covariance.low_rank import LowRank
from gaussjax.covariance.precision import Precision
from gaussjax.covariance.semidefinite import Semidefinite, is_semidefinite


def check_structure(structure: Any, method: str = "from_scatter") -> None:
    """Check that `structure` is a covariance class that has the class method `method`."""
    if not (isinstance(structure, type) and issubclass(structure, Covariance)):
        raise ValueError(f"structure must be a covariance class, such as gj.Dense or gj.Diagonal, not {structure!r}.")
    if structure is LowRank:
        raise ValueError("LowRank needs a rank: use gj.ppca(data, rank) or gj.fit_factor_analysis(data, rank).")
    if not hasattr(structure, method):
        raise ValueError(f"{structure.__name__} has no closed-form estimate ({method}). Use gj.fit, or gj.Dense.")


def needs_full_rank(structure: type[Covariance]) -> bool:
    """Whether the maximum-likelihood estimate exists only for a non-singular sample covariance."""
    return issubclass(structure, Dense | Precision)


def has_unique_optimum(structure: type[Covariance]) -> bool:
    """Whether the likelihood of complete data has a single stationary point."""
    return needs_full_rank(structure) or is_diagonal(structure)


def find_degenerate_columns(structure: type[Covariance], variances: Vector) -> Array:
    """Where a constant column would make the likelihood of `structure` unbounded."""
    if is_diagonal(structure):
        return structure.from_scatter(variances).scales == 0  # type: ignore[attr-defined]
    return (variances == 0) & issubclass(structure, Dense | Precision | LowRank)


def make_sample_covariance(scatter: Square, model: Covariance) -> Covariance:
    """The cheapest covariance whose trace ratio against `model` is that of `scatter`."""
    if is_diagonal(model):
        return Diagonal.from_scatter(linalg.diagonal(scatter))
    if is_semidefinite(model):  # rounding must not move the sample off the model's support
        return Semidefinite.from_scatter(scatter)
    return Semidefinite.from_leaves(factor_scatter(scatter))


def factor_scatter(scatter: Square) -> Square:
    """A root that keeps every direction whose variance is above rounding error."""
    return linalg.pivoted_cholesky(scatter, float(jnp.finfo(scatter.dtype).eps) / 2)
