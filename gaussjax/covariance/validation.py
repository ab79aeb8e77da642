"""Checks on a matrix that a user gives as a covariance or a precision."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax import linalg
from gaussjax.core.checks import Index, require
from gaussjax.core.shapes import Square, check_square

# In eps, and times 1 + |regression weights|²: the fraction of its variance that an independent coordinate keeps.
MATRIX_RANK_THRESHOLD = 2
SAMPLE_RANK_THRESHOLD = 4  # a sample covariance has the error of its sums as well


def check_symmetric(matrix: Square, name: str) -> Array:
    hint = "For a vector of variances pass gj.Diagonal(variance); for one variance, [[variance]]."
    check_square(matrix, name, hint)
    is_finite = require(jnp.isfinite(matrix).all((-2, -1)), name, "is not finite (NaN or infinite)")

    def describe_asymmetry(index: Index) -> str:
        element = np.asarray(matrix[index])
        i, j = np.unravel_index(np.abs(element - element.T).argmax(), element.shape)
        return f"entry [{i}, {j}] is {element[i, j]:.6g} but [{j}, {i}] is {element[j, i]:.6g}"

    remedy = "A covariance needs symmetry; if this is a Cholesky factor, use gj.Dense.from_cholesky."
    return is_finite & require(linalg.is_symmetric(matrix), name, "is not symmetric", remedy, describe_asymmetry)


def _describe_spectrum(matrix: Square) -> str:
    values = np.linalg.eigvalsh(np.asarray(matrix, np.float64))
    return f"its smallest eigenvalue is {values[0]:.2g} against a largest of {values[-1]:.2g}"


def validate_cholesky(matrix: Square, name: str, remedy: str, *, reverse: bool = False) -> Square:
    """The Cholesky factor, of the coordinates in reverse order if asked."""
    check_symmetric(matrix, name)
    lower = linalg.cholesky(jnp.flip(matrix, (-2, -1)) if reverse else matrix)
    problem = f"is not positive definite in {matrix.dtype}"
    require(~jnp.isnan(lower[..., 0, 0]), name, problem, remedy, lambda i: _describe_spectrum(matrix[i]))
    return lower


def check_semidefinite(matrix: Square, name: str) -> tuple[Array, Square]:
    """Where the matrix is positive semidefinite to working precision, and a square root of it."""
    is_valid = check_symmetric(matrix, name)
    eps = float(jnp.finfo(matrix.dtype).eps)
    root = linalg.pivoted_cholesky(matrix, MATRIX_RANK_THRESHOLD * eps)
    scale = jnp.sqrt(linalg.diagonal(matrix))
    tolerance = 4 * eps**0.5 + 32 * (matrix.shape[-1] + 2) * eps
    error = jnp.abs((matrix + matrix.mT) / 2 - linalg.gram(root))
    is_reproduced = jnp.all(error <= tolerance * scale[..., None] * scale[..., None, :], (-2, -1))
    problem = "is not positive semidefinite"
    remedy = "Rounded entries, or entries from different rows, can do this; compute it from complete rows."
    return is_valid & require(is_reproduced, name, problem, remedy, lambda i: _describe_spectrum(matrix[i])), root
