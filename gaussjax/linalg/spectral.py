"""Results of a singular value decomposition, with derivatives that are finite at repeated values."""

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax.core.modes import standard_promotion
from gaussjax.core.shapes import Matrix, Scalar, Square, Vector
from gaussjax.linalg.arrays import diagonal
from gaussjax.linalg.arrays import xla_matmul as matmul
from gaussjax.linalg.dispatch import Operation

_eigh = Operation("eigh", 2, multiple_results=True)
_svd = Operation("svd", 2, multiple_results=True)
_left_svd = Operation("left_svd", 2, multiple_results=True)
_polar = Operation("polar", 2)


def eigh(matrix: Square) -> tuple[Vector, Square]:
    """Eigenvalues, ascending, and eigenvectors, for code that is not differentiated."""
    return _eigh(matrix)


def polar(matrix: Square) -> Square:
    """The nearest orthogonal matrix."""
    return _polar(matrix)


def normalize_signs(columns: Matrix) -> Matrix:
    """Make the largest entry of each column positive."""
    largest = jnp.take_along_axis(columns, jnp.argmax(jnp.abs(columns), -2, keepdims=True), -2)
    return jnp.where(largest < 0, -columns, columns)


def principal_axes(root: Matrix) -> tuple[Vector, Matrix]:
    """The eigenvalues of root rootᵀ, descending, and its eigenvectors; as many as root's shorter side."""
    return _principal_axes(root)


def _compute_principal_axes(root: Matrix) -> tuple[Vector, Matrix]:
    axes, singular_values = _left_svd(root)
    return singular_values**2, normalize_signs(axes)


def _apply_principal_axes_jvp(primals: tuple[Matrix], tangents: tuple[Matrix]) -> tuple[tuple[Array, ...], ...]:
    (root,), (d_root,) = primals, tangents
    values, axes = principal_axes(root)
    change = matmul(d_root, matmul(root.mT, axes)) + matmul(root, matmul(d_root.mT, axes))
    projected = matmul(axes.mT, change)
    row, column = values[..., None], values[..., None, :]
    d_axes = matmul(axes, projected * _invert_resolved(column - row, column + row))
    if axes.shape[-1] < axes.shape[-2]:
        d_axes += (change - matmul(axes, projected)) * _invert_resolved(column, column[..., :1])
    return (values, axes), (diagonal(projected), d_axes)


_principal_axes = Operation("principal_axes", 2, _compute_principal_axes, multiple_results=True)
_principal_axes.define_jvp(_apply_principal_axes_jvp)


@jax.custom_jvp
def procrustes_distance(a: Square, b: Square) -> Scalar:
    """The least |a − b R|² over rotations R. As a sum of squares it stays accurate near 0."""
    return jnp.sum((a - matmul(b, _polar(matmul(b.mT, a)))) ** 2, (-2, -1))


@procrustes_distance.defjvp
@standard_promotion()
def _apply_procrustes_jvp(primals: tuple[Square, Square], tangents: tuple[Square, Square]) -> tuple[Scalar, Scalar]:
    (a, b), (da, db) = primals, tangents
    rotation = _polar(matmul(b.mT, a))  # it is optimal, so its own change does not count
    residual = a - matmul(b, rotation)
    return jnp.sum(residual**2, (-2, -1)), 2 * jnp.sum(residual * (da - matmul(db, rotation)), (-2, -1))


def _apply_polar_jvp(primals: tuple[Square], tangents: tuple[Square]) -> tuple[Square, Square]:
    left, values, right = _svd(primals[0])
    change = matmul(matmul(left.mT, tangents[0]), right.mT)
    skew = (change - change.mT) * _invert_resolved(values[..., None] + values[..., None, :], values[..., :1, None])
    return matmul(left, right), matmul(matmul(left, skew), right)


_polar.define_jvp(_apply_polar_jvp)


def _invert_resolved(x: Array, scale: Array) -> Array:
    """1/x, and 0 where x is only rounding error beside `scale`."""
    is_resolved = jnp.abs(x) > 8 * jnp.finfo(x.dtype).eps * scale
    return jnp.where(is_resolved, 1 / jnp.where(is_resolved, x, 1), 0)
