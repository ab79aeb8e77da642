"""Batched linear algebra with its derivative rules. `dispatch` makes every choice by platform."""

from gaussjax.linalg.arrays import (
    compute_residual,
    concatenate,
    diagonal,
    diagonal_matrix,
    einsum,
    is_invertible,
    join_blocks,
    map_columns,
    replace_zeros,
    safe_reciprocal,
    split_blocks,
    sum_terms,
)
from gaussjax.linalg.block_lq import block_lq, masked_lq_solve, permuted_lq
from gaussjax.linalg.branching import branch_by_time_parallelism, branch_on_batch
from gaussjax.linalg.cholesky import cholesky, is_symmetric
from gaussjax.linalg.components import get_component, log_sum_exp, map_components
from gaussjax.linalg.compress import (
    compress_least_squares,
    compress_root,
    keep_derivative,
    restore_triangle,
    update_root,
)
from gaussjax.linalg.dispatch import select_backend_by_work, use_backend
from gaussjax.linalg.floored_cholesky import floored_cholesky
from gaussjax.linalg.gmres import solve_by_gmres
from gaussjax.linalg.gram import center_moments, compute_row_moments, sum_centered_rows, sum_grams
from gaussjax.linalg.kronecker import KroneckerSum
from gaussjax.linalg.log_det import log_abs_det
from gaussjax.linalg.lq import lq, reorthogonalize
from gaussjax.linalg.mahalanobis import (
    mahalanobis_plus_log_det,
    solved_squared_norm,
    squared_mahalanobis,
    sum_squared_mahalanobis,
)
from gaussjax.linalg.pivoted import attach_root_derivative, find_independent_rows, get_rounding_level, pivoted_cholesky
from gaussjax.linalg.point_tiles import get_point_tile_size
from gaussjax.linalg.products import gram, matmul, matvec
from gaussjax.linalg.random import draw
from gaussjax.linalg.ridge import Ridge, evaluate_at_minimum, solve_tall_ridge, solve_weighted_ridge
from gaussjax.linalg.row_tiles import sum_over_tiles
from gaussjax.linalg.scaled import (
    compute_low_rank_distance,
    scaled_distance,
    scaled_distance_plus_log_det,
    scaled_log_det,
    sum_coordinate_terms,
)
from gaussjax.linalg.spectral import eigh, normalize_signs, polar, principal_axes, procrustes_distance
from gaussjax.linalg.sums import fold_series, hypot, map_elementwise, norm, safe_sqrt, squared_norm, sum_last_axis
from gaussjax.linalg.triangular import (
    cholesky_solve,
    invert,
    solve,
    solve_and_multiply,
    solve_rows,
    squared_row_norms,
    zero_negligible_pivots,
)

__all__ = [
    "KroneckerSum", "Ridge", "attach_root_derivative", "block_lq", "branch_by_time_parallelism", "branch_on_batch",
    "center_moments", "cholesky", "cholesky_solve", "compress_least_squares", "compress_root",
    "compute_low_rank_distance", "compute_residual", "compute_row_moments", "concatenate", "diagonal",
    "diagonal_matrix", "draw", "eigh", "einsum", "evaluate_at_minimum", "find_independent_rows", "floored_cholesky",
    "fold_series", "get_component", "get_point_tile_size", "get_rounding_level", "gram", "hypot", "invert",
    "is_invertible", "is_symmetric", "join_blocks", "keep_derivative", "log_abs_det", "log_sum_exp", "lq",
    "mahalanobis_plus_log_det", "map_columns", "map_components", "map_elementwise", "masked_lq_solve", "matmul",
    "matvec", "norm", "normalize_signs", "permuted_lq", "pivoted_cholesky", "polar", "principal_axes",
    "procrustes_distance", "reorthogonalize", "replace_zeros", "restore_triangle", "safe_reciprocal", "safe_sqrt",
    "scaled_distance", "scaled_distance_plus_log_det", "scaled_log_det", "select_backend_by_work", "solve",
    "solve_and_multiply", "solve_by_gmres", "solve_rows", "solve_tall_ridge", "solve_weighted_ridge",
    "solved_squared_norm", "split_blocks", "squared_mahalanobis", "squared_norm", "squared_row_norms",
    "sum_centered_rows", "sum_coordinate_terms", "sum_grams", "sum_last_axis", "sum_over_tiles",
    "sum_squared_mahalanobis", "sum_terms", "update_root", "use_backend", "zero_negligible_pivots",
]  # fmt: skip
