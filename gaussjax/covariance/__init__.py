"""Covariance structures, one to a file, and the operations that are defined for all of them.

`Covariance` is the required interface. Each function marked `@optional_method` has a generic default, which a
structure replaces by defining a method of the same name.
"""

from gaussjax.covariance.algebra import add, join, rescale, to_dense, transform, transform_and_add, triangularize
from gaussjax.covariance.base import Covariance, Tangent
from gaussjax.covariance.block_diagonal import BlockDiagonal
from gaussjax.covariance.conditioning import (
    compute_masked_log_density,
    condition,
    condition_masked,
    marginalize,
    marginalize_masked,
)
from gaussjax.covariance.dense import Dense, as_covariance
from gaussjax.covariance.density import (
    LOG_2PI,
    combine_log_density,
    compute_entropy,
    compute_log_density,
    compute_trace_ratio,
    count_masked,
    sum_squared_mahalanobis,
    sum_weighted,
)
from gaussjax.covariance.diagonal import Diagonal, is_diagonal
from gaussjax.covariance.isotropic import Isotropic
from gaussjax.covariance.kronecker import Kronecker
from gaussjax.covariance.low_rank import LowRank
from gaussjax.covariance.precision import Precision
from gaussjax.covariance.root import (
    compute_cholesky,
    compute_square_root,
    compute_stddev,
    factorize,
    sample_normals,
    sample_residuals,
    stores_root,
    transform_normals,
    transform_root,
)
from gaussjax.covariance.scatter import factor_scatter, make_sample_covariance
from gaussjax.covariance.semidefinite import Semidefinite, is_semidefinite
from gaussjax.covariance.updates import Update, compute_update

__all__ = [
    "BlockDiagonal", "Covariance", "Dense", "Diagonal", "Isotropic", "Kronecker", "LOG_2PI", "LowRank", "Precision",
    "Semidefinite", "Tangent", "Update", "add", "as_covariance", "combine_log_density", "compute_cholesky",
    "compute_entropy", "compute_log_density", "compute_masked_log_density", "compute_square_root", "compute_stddev",
    "compute_trace_ratio", "compute_update", "condition", "condition_masked", "count_masked", "factor_scatter",
    "factorize", "is_diagonal", "is_semidefinite", "join", "make_sample_covariance", "marginalize",
    "marginalize_masked", "rescale", "sample_normals", "sample_residuals", "stores_root", "sum_squared_mahalanobis",
    "sum_weighted", "to_dense", "transform", "transform_and_add", "transform_normals", "transform_root",
    "triangularize",
]  # fmt: skip
