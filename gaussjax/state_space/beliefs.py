"""One step of the recursions, on square roots of any rank.

These are `LinearGaussian.predict` and `posterior` in a form for long recursions: a prediction is not factored until
the next update, and no derivative divides by a pivot of a state's covariance.
"""

from typing import NamedTuple

import jax.numpy as jnp

from gaussjax import covariance, linalg
from gaussjax.core.nan import fill_where
from gaussjax.core.shapes import Mask, Matrix, Scalar, Shape, Square, Vector
from gaussjax.covariance.updates import is_tall
from gaussjax.distributions import LinearGaussian
from gaussjax.linalg import sum_terms


class Belief(NamedTuple):
    """x = mean + root u, for u ~ N(0, I)."""

    mean: Vector
    root: Matrix

    def broadcast_to(self, mean_shape: Shape, cov_shape: Shape) -> "Belief":
        mean = jnp.broadcast_to(self.mean, mean_shape + self.mean.shape[-1:])
        return Belief(mean, jnp.broadcast_to(self.root, cov_shape + self.root.shape[-2:]))


class Likelihood(NamedTuple):
    """N(y; matrix x, noise_root noise_rootᵀ) · exp(tiltᵀx), as a function of x."""

    matrix: Matrix
    y: Vector
    noise_root: Matrix | None = None  # None for the identity
    tilt: Vector | None = None  # 0, but with a derivative; see `linalg.compress_least_squares`

    @classmethod
    def make_flat(cls, dim: int, dtype: jnp.dtype, mean_shape: Shape, cov_shape: Shape) -> "Likelihood":
        zeros = jnp.zeros((*mean_shape, dim), dtype)
        return cls(jnp.zeros((*cov_shape, dim, dim), dtype), zeros, None, zeros)

    def get_noise_root(self) -> Matrix:
        return jnp.eye(self.y.shape[-1], dtype=self.y.dtype) if self.noise_root is None else self.noise_root

    def multiply(self, other: "Likelihood") -> "Likelihood":
        """The product with a likelihood whose noise is the identity."""
        noise_root = None
        if self.noise_root is not None:
            count, padding = other.y.shape[-1], [(0, 0)] * (self.noise_root.ndim - 1)
            lower_rows = jnp.pad(other.get_noise_root(), [(0, 0), (self.noise_root.shape[-1], 0)])
            noise_root = linalg.concatenate([jnp.pad(self.noise_root, [*padding, (0, count)]), lower_rows], -2)
        return Likelihood(
            linalg.concatenate([self.matrix, other.matrix], -2),
            linalg.concatenate([self.y, other.y], -1, event_ndim=1),
            noise_root,
            sum_terms([self.tilt, other.tilt]),
        )

    def compress(self) -> "Likelihood":
        """The same function up to a constant factor, in d rows. The noise must be the identity."""
        matrix, y, tilt, _ = linalg.compress_least_squares(self.matrix, self.y)
        return Likelihood(matrix, y, None, sum_terms([self.tilt, tilt]))


class Update(NamedTuple):
    posterior: Belief
    innovation_root: Square  # triangular
    gain: Matrix  # from the whitened innovation to the mean
    whitened: Vector
    tilt_shift: Vector | None  # of u, for the posterior's root

    def compute_log_evidence(self, likelihood: Likelihood) -> Scalar:
        """Without the terms in log 2π."""
        distance = linalg.squared_norm(self.whitened)
        log_evidence = covariance.combine_log_density(distance, 2 * linalg.log_abs_det(self.innovation_root), 0)
        if likelihood.tilt is None or self.tilt_shift is None:
            return log_evidence
        return log_evidence + jnp.sum(likelihood.tilt * self.posterior.mean, -1) - jnp.sum(self.tilt_shift**2, -1) / 2


def predict(belief: Belief, transition: LinearGaussian) -> Belief:
    noise_root = covariance.factorize(transition.noise).to_matrix()
    mean = linalg.matvec(transition.matrix, belief.mean) + transition.offset
    return Belief(mean, linalg.concatenate([linalg.matmul(transition.matrix, belief.root), noise_root], -1))


def get_joint_blocks(belief: Belief, likelihood: Likelihood) -> tuple[Matrix, Matrix, Matrix]:
    """a, b and c such that [[a, b], [c, 0]] is a root of the joint covariance of y and x."""
    return linalg.matmul(likelihood.matrix, belief.root), likelihood.get_noise_root(), belief.root


def update(belief: Belief, likelihood: Likelihood, *, refine: bool = True) -> Update:
    """Bayes' rule. `refine` may be False where `belief` cannot be diffuse."""
    return apply_joint_factor(
        belief, likelihood, *linalg.update_root(*get_joint_blocks(belief, likelihood), refine=refine)
    )


def apply_joint_factor(
    belief: Belief, likelihood: Likelihood, innovation_root: Square, gain: Matrix, root: Square
) -> Update:
    whitened = linalg.solve(innovation_root, likelihood.y - linalg.matvec(likelihood.matrix, belief.mean))
    mean, tilt_shift = belief.mean + linalg.matvec(gain, whitened), None
    if likelihood.tilt is not None:
        tilt_shift = linalg.matvec(root.mT, likelihood.tilt)
        mean += linalg.matvec(root, tilt_shift)
    return Update(Belief(mean, root), innovation_root, gain, whitened, tilt_shift)


def update_conditional(matrix: Square, belief: Belief, likelihood: Likelihood) -> tuple[Square, Belief, Likelihood]:
    """`update` for x = matrix s + `belief`. Returns the new `matrix` and `belief`, and the likelihood of s."""
    result = update(belief, likelihood, refine=False)
    whitened = linalg.solve_rows(result.innovation_root, linalg.matmul(likelihood.matrix, matrix).mT).mT
    matrix = matrix - linalg.matmul(result.gain, whitened)
    tilt = None if likelihood.tilt is None else linalg.matvec(matrix.mT, likelihood.tilt)
    return matrix, result.posterior, Likelihood(whitened, result.whitened, None, tilt)


def pull_back(likelihood: Likelihood, transition: LinearGaussian) -> Likelihood:
    """The likelihood of the state before `transition`."""
    noise = Belief(transition.offset, covariance.factorize(transition.noise).to_matrix())
    rows = linalg.concatenate([linalg.matmul(likelihood.matrix, noise.root), likelihood.get_noise_root()], -1)
    # Of the joint factor only the innovation's block and the gain are needed, so x's rows are just projected.
    innovation_root, basis = linalg.lq(rows, graded=True)
    matrix = linalg.solve_rows(innovation_root, linalg.matmul(likelihood.matrix, transition.matrix).mT).mT
    y = linalg.solve(innovation_root, likelihood.y - linalg.matvec(likelihood.matrix, noise.mean))
    if likelihood.tilt is None:
        return Likelihood(matrix, y)
    projected = linalg.matvec(basis[..., : noise.root.shape[-1]], linalg.matvec(noise.root.mT, likelihood.tilt))
    tilt = linalg.matvec(transition.matrix.mT, likelihood.tilt) - linalg.matvec(matrix.mT, projected)
    return Likelihood(matrix, y, None, tilt)


def make_likelihood(emission: LinearGaussian, y: Vector, mask: Mask | None) -> tuple[Likelihood, Scalar]:
    """The likelihood of one observation, and the term that `Update.compute_log_evidence` omits."""
    matrix, y, noise = emission.matrix, y - emission.offset, emission.noise
    if mask is not None:
        matrix, y = jnp.where(mask[..., None], matrix, 0), jnp.where(mask, y, 0)
        noise = covariance.marginalize_masked(noise, mask)
    observed_count = noise.dim - covariance.count_masked(mask, y.dtype)
    if not is_tall(noise, matrix.shape[-1]):
        likelihood = Likelihood(matrix, y, covariance.factorize(noise).to_matrix())
        return likelihood, jnp.asarray(covariance.combine_log_density(jnp.zeros((), y.dtype), 0, observed_count))
    whitened = noise.whiten(y) + fill_where(noise.rank() < noise.dim, jnp.nan, y.dtype)[..., None]
    matrix, y, tilt, residual = linalg.compress_least_squares(linalg.map_columns(noise.whiten, matrix), whitened)
    constant = covariance.combine_log_density(linalg.squared_norm(residual), noise.log_det(), observed_count)
    return Likelihood(matrix, y, None, tilt), constant
