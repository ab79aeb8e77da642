"""The log-determinant of a triangular factor."""

import jax.numpy as jnp

from gaussjax.core.shapes import Scalar, Square
from gaussjax.linalg.dispatch import Operation

_log_abs_det = Operation("log_abs_det", 2)


def log_abs_det(lower: Square) -> Scalar:
    """log |det L|, and NaN for a zero pivot."""
    return _log_abs_det(lower)


def _apply_jvp(primals: tuple[Square], tangents: tuple[Square]) -> tuple[Scalar, Scalar]:
    (lower,), on_diagonal = primals, jnp.eye(primals[0].shape[-1], dtype=bool)
    gradient = jnp.where(on_diagonal, 1 / jnp.where(on_diagonal, lower, 1), 0)
    return log_abs_det(lower), jnp.sum(gradient * tangents[0], (-2, -1))


_log_abs_det.define_jvp(_apply_jvp)
