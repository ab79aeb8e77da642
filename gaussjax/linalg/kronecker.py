"""A ⊗ B + v I in the eigenbases of A and B. Vectors are `(..., m, n)` matrices X, on which A ⊗ B acts as A X B.

The eigenbases are constants to derivatives, which are instead taken through A, B and v. So they are finite at
repeated eigenvalues.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax.core import varying
from gaussjax.core.custom_rules import apply_jvp, call_with_rule
from gaussjax.core.shapes import Matrix, Scalar, Square, Vector
from gaussjax.linalg.arrays import diagonal, einsum, replace_zeros, sum_terms, xla_matmul
from gaussjax.linalg.cholesky import cholesky
from gaussjax.linalg.dispatch import Operation, tuning
from gaussjax.linalg.mahalanobis import mahalanobis_plus_log_det
from gaussjax.linalg.products import gram
from gaussjax.linalg.spectral import principal_axes


class _Factor(NamedTuple):
    matrix: Square
    values: Vector
    axes: Square

    @classmethod
    def from_root(cls, root: Square) -> "_Factor":
        return cls(gram(root), *principal_axes(lax.stop_gradient(root)))

    def expand(self, max_order: int) -> tuple[Vector, Square]:
        """The matrix in its constant eigenbasis: the diagonal, and the rest, which is 0 but has a derivative."""
        change = self.rotate(_extract_perturbation(max_order, self.matrix))
        return self.values + diagonal(change), jnp.where(jnp.eye(change.shape[-1], dtype=bool), 0, change)

    def rotate(self, matrix: Square) -> Square:
        return _multiply(self.axes.mT, matrix, self.axes)


class KroneckerSum(NamedTuple):
    """Σ = A ⊗ B + variance · I, from square roots of A and B."""

    left_root: Square
    right_root: Square
    variance: Scalar

    def solve(self, x: Matrix) -> Matrix:
        return _solve(*self._decompose(), self.variance, x)

    def apply_inverse_sqrt(self, x: Matrix) -> Matrix:
        """The symmetric Σ^(−1/2) x."""
        return _power(*self, x, exponent=-0.5)

    def apply_sqrt(self, x: Matrix) -> Matrix:
        """The symmetric Σ^(1/2) x."""
        return _power(*self, x, exponent=0.5)

    def compute_log_det(self) -> Scalar:
        """By a perturbation series that is exact to second order."""
        (a, a_rest), (b, b_rest) = (factor.expand(2) for factor in self._decompose())
        spectrum = _compute_spectrum(a, b, self.variance)
        # Relative to the largest eigenvalue, so that no term overflows in any unit.
        a_unit, b_unit = (lax.stop_gradient(replace_zeros(v.max(-1)))[..., None, None] for v in (a, b))
        rows, columns = a_unit * b[..., None, :] / spectrum, b_unit * a[..., None] / spectrum
        in_left, in_right = (a_rest / a_unit) ** 2 * gram(rows), (b_rest / b_unit) ** 2 * gram(columns.mT)
        return _sum_entries(jnp.log(spectrum)) - (_sum_entries(in_left) + _sum_entries(in_right)) / 2

    def compute_trace_ratio(self, left: Square, right: Square) -> Scalar:
        """tr(Σ⁻¹ (left ⊗ right)), by a perturbation series that is exact to first order in A and B."""
        factors = self._decompose()
        (a, a_rest), (b, b_rest) = (factor.expand(1) for factor in factors)
        p, q = factors[0].rotate(left), factors[1].rotate(right)
        inverse = 1 / _compute_spectrum(a, b, self.variance)
        rows = xla_matmul(inverse * b[..., None, :], (inverse * diagonal(q)[..., None, :]).mT)
        columns = xla_matmul((inverse * a[..., None]).mT, inverse * diagonal(p)[..., None])
        first_order = _sum_entries(a_rest * (p * rows)) + _sum_entries(b_rest * (q * columns))
        return _sum_entries(diagonal(p)[..., None] * diagonal(q)[..., None, :] * inverse) - first_order

    def compute_distance(self, x: Matrix) -> Scalar:
        """xᵀ Σ⁻¹ x."""
        return _sum_entries(x * self.solve(x))

    def compute_distance_plus_log_det(self, x: Matrix) -> Scalar:
        return _distance_plus_log_det(*self, x)

    def _decompose(self) -> tuple[_Factor, _Factor]:
        return _Factor.from_root(self.left_root), _Factor.from_root(self.right_root)


def _multiply(left: Square, x: Matrix, right: Square) -> Matrix:
    return einsum("...ik,...kj->...ij", left, einsum("...ik,...kj->...ij", x, right))


def _sum_entries(x: Matrix) -> Scalar:
    return x.sum(-1).sum(-1)  # two short sums lose fewer digits than a long one


def _compute_spectrum(left: Vector, right: Vector, variance: Scalar) -> Matrix:
    return left[..., None] * right[..., None, :] + variance[..., None, None]


def _scale_spectrally(left: _Factor, right: _Factor, scales: Matrix, x: Matrix) -> Matrix:
    return _multiply(left.axes, scales * _multiply(left.axes.mT, x, right.axes), right.axes.mT)


def _solve(left: _Factor, right: _Factor, variance: Scalar, x: Matrix) -> Matrix:
    x, variance, *arrays = varying.match_axes(x, variance, *left, *right)
    left, right = _Factor(*arrays[:3]), _Factor(*arrays[3:])
    inverse = 1 / _compute_spectrum(left.values, right.values, lax.stop_gradient(variance))
    return lax.custom_linear_solve(
        lambda y: _multiply(left.matrix, y, right.matrix) + variance[..., None, None] * y,
        jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, inverse.shape)),
        lambda _, y: _scale_spectrally(left, right, inverse, y),
        symmetric=True,
    )


def _apply_power(left_root: Square, right_root: Square, variance: Scalar, x: Matrix, *, exponent: float) -> Matrix:
    left, right = _Factor.from_root(left_root), _Factor.from_root(right_root)
    return _scale_spectrally(left, right, _compute_spectrum(left.values, right.values, variance) ** exponent, x)


def _integrate_power(left_root: Square, right_root: Square, variance: Scalar, x: Matrix, *, exponent: float) -> Matrix:
    """Σ^(−1/2) = (2/π) ∫ (Σ + t²)⁻¹ dt, by the trapezoid rule in log t. It has the derivatives of `_solve`."""
    left, right = _Factor.from_root(left_root), _Factor.from_root(right_root)
    spectrum = _compute_spectrum(left.values, right.values, lax.stop_gradient(variance))
    digits = -math.log(jnp.finfo(x.dtype).eps)
    first, last = jnp.log(spectrum.min((-2, -1))) / 2 - digits, jnp.log(spectrum.max((-2, -1))) / 2 + digits
    node_count = math.ceil(3 * digits * (digits + 4) / math.pi**2)  # the error is about exp(−π² / step)
    step = (last - first) / node_count

    @jax.checkpoint
    def add_node(total: Matrix, index: Array) -> tuple[Matrix, None]:
        t = jnp.exp(first + (index + 0.5) * step)
        return total + (2 / math.pi * step * t)[..., None, None] * _solve(left, right, variance + t**2, x), None

    zeros = jnp.zeros(jnp.broadcast_shapes(x.shape, spectrum.shape), x.dtype)
    y = varying.scan(add_node, zeros, jnp.arange(node_count, dtype=x.dtype))[0]
    return y if exponent < 0 else _multiply(left.matrix, y, right.matrix) + variance[..., None, None] * y


def _apply_power_jvp(primals: Any, tangents: Any, *, exponent: float) -> tuple[Matrix, Matrix]:
    terms = [None if tangents[3] is None else _power(*primals[:3], tangents[3], exponent=exponent)]
    if any(tangent is not None for tangent in tangents[:3]):
        integrate = functools.partial(_integrate_power, exponent=exponent)
        terms.append(apply_jvp(integrate, primals, [*tangents[:3], None])[1])
    return _power(*primals, exponent=exponent), sum_terms(terms)


def _add_spectrally(left_root: Square, right_root: Square, variance: Scalar, x: Matrix) -> Scalar:
    cov = KroneckerSum(left_root, right_root, variance)
    return cov.compute_distance(x) + cov.compute_log_det()


def _add_by_blocks(left_root: Square, right_root: Square, variance: Scalar, x: Matrix) -> Scalar:
    """In the eigenbasis of a small B, Σ is block-diagonal, and a few Cholesky factors cost less than A's eigenbasis."""
    if left_root.shape[-1] < right_root.shape[-1]:
        return _add_by_blocks(right_root, left_root, variance, x.mT)
    if right_root.shape[-1] > min(tuning.MAX_KRONECKER_BLOCKS, left_root.shape[-1] // tuning.MAX_KRONECKER_BLOCKS):
        return _add_spectrally(left_root, right_root, variance, x)
    values, axes = principal_axes(right_root)
    noise = variance[..., None, None, None] * jnp.eye(left_root.shape[-1], dtype=x.dtype)
    blocks = values[..., None, None] * gram(left_root)[..., None, :, :] + noise
    lower, rotated = cholesky(blocks), xla_matmul(x, axes).mT
    min_share = tuning.MIN_KRONECKER_PIVOT_ROUNDINGS * jnp.finfo(x.dtype).eps
    return lax.cond(
        jnp.all(diagonal(lower) ** 2 > min_share * diagonal(blocks)),
        lambda: mahalanobis_plus_log_det(lower, rotated, jnp.zeros(rotated.shape[-1], x.dtype)).sum(-1),
        lambda: _add_spectrally(left_root, right_root, variance, x),
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _extract_perturbation(max_order: int, x: Array) -> Array:
    """Zero, with the derivative of `x`. It raises when it is differentiated more than `max_order` times."""
    return jnp.zeros_like(x)


@_extract_perturbation.defjvp
def _apply_perturbation_jvp(max_order: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    if max_order == 0:
        raise NotImplementedError(
            "In its factors, a Kronecker covariance with noise_variance has two derivatives of a density and one of "
            "a KL divergence to it. For higher orders, call to_dense() on the Gaussian first."
        )
    return call_with_rule(functools.partial(_extract_perturbation, max_order - 1), *primals), tangents[0]


_power = Operation("kronecker_power", (2, 2, 0, 2), _apply_power)
_power.define_jvp(_apply_power_jvp)
_power.define_transpose(lambda cotangent, *operands, exponent: _power(*operands[:3], cotangent, exponent=exponent))
_distance_plus_log_det = Operation("kronecker_distance_plus_log_det", (2, 2, 0, 2), _add_by_blocks)
_distance_plus_log_det.define_jvp(functools.partial(apply_jvp, _add_spectrally))
