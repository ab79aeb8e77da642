"""y | x ~ N(A x + b, noise): an observation model, a state transition, or a regression."""

from typing import Annotated, Any, Self

import jax.numpy as jnp

from gaussjax import covariance, linalg
from gaussjax.core.annotations import Data, MapLike, MaskLike, OffsetLike, ResultAxes, VectorLike
from gaussjax.core.checks import require_finite, require_observed, validate_finite, validate_points
from gaussjax.core.labels import align_labels
from gaussjax.core.nan import propagate_nan
from gaussjax.core.operation import operation
from gaussjax.core.pytree import Batched, pad_batch
from gaussjax.core.shapes import Mask, Matrix, Scalar, Vector, broadcast_batch_shapes, check_vector, pad_to
from gaussjax.covariance import Covariance, Tangent, Update, as_covariance, compute_update
from gaussjax.distributions.base import check_type
from gaussjax.distributions.gaussian import Gaussian, validate_map, validate_support


def _get_predictive_scale(models: dict[str, Any], _: Any) -> tuple[Vector, Vector]:
    model, prior = models["self"], models["prior"]
    variance = linalg.squared_norm(covariance.transform_root(prior.cov, model.matrix)) + model.noise.diagonal()
    return model._predict_mean(prior)[..., None, :], jnp.sqrt(variance)[..., None, :]


OutputLike = Annotated[Any, Data("n m", require_observed, _get_predictive_scale, is_observation=True)]
NoiseLike = Annotated[Any, Data("m m", require_finite, must_not_underflow="diagonal")]


class LinearGaussian(Batched):
    """The conditional distribution y | x ~ N(A x + b, R), from d inputs to m outputs.

    Args:
        matrix: A, `(..., m, d)`.
        offset: b, `(..., m)` or a scalar, or None for zero.
        noise: R, as an `(..., m, m)` array or a covariance structure.

    Raises:
        ValueError: If the shapes do not match, `matrix` or `offset` is not finite, or an array `noise` is not
            symmetric and positive definite.

    Examples:
        >>> model = gj.LinearGaussian([[1.0]], None, [[1.0]])
        >>> posterior = model.posterior(gj.Gaussian([0.0], [[1.0]]), [2.0])
        >>> print(f"{posterior.mean[0]:.2f} {posterior.variance[0]:.2f}")
        1.00 0.50
    """

    _children = ("matrix", "offset", "noise")
    _event_ndim = 2
    _label_axes = "m d"
    matrix: Matrix
    offset: Vector
    noise: Covariance

    @align_labels
    def __init__(self, matrix: MapLike, offset: OffsetLike | None, noise: Covariance | NoiseLike) -> None:
        built = _build_validated(matrix, offset, noise)
        self._store(built.matrix, built.offset, built.noise)

    @classmethod
    def from_broadcast_leaves(cls, matrix: Matrix, offset: Vector, noise: Covariance) -> Self:
        """Build an instance with no validation, giving all fields the same number of batch axes."""
        ndim = len(broadcast_batch_shapes(matrix=matrix.shape[:-2], offset=offset.shape[:-1], noise=noise.batch_shape))
        return cls.from_leaves(pad_to(matrix, ndim + 2), pad_to(offset, ndim + 1), pad_batch(noise, ndim))

    @property
    def dim(self) -> int:
        """The number of outputs, m. `names` refers to the outputs."""
        return self.noise.dim

    def _get_location_and_scale(self) -> tuple[Vector, Vector]:
        return Gaussian.from_broadcast_leaves(self.offset, self.noise)._get_location_and_scale()

    def _summarize(self) -> str:
        outputs, inputs = self.matrix.shape[-2:]
        return f"{inputs} -> {outputs}, {type(self.noise).__name__} noise"

    @operation
    def __call__(self, x: VectorLike) -> Annotated[Gaussian, ResultAxes("m")]:
        """Compute p(y | x) = N(A x + b, R).

        Args:
            x: `(..., d)`.

        Returns:
            A `Gaussian` of dimension m, with the structure of `noise`.

        Raises:
            ValueError: If `x` is not finite.
        """
        check_vector(x, "x", self.matrix.shape[-1])
        broadcast_batch_shapes(model=self.batch_shape, x=x.shape[:-1])
        return Gaussian.from_broadcast_leaves(
            linalg.matvec(self.matrix, validate_finite(x, "x")) + self.offset, self.noise
        )

    @operation
    def predict(self, prior: Gaussian) -> Annotated[Gaussian, ResultAxes("m")]:
        """Compute the marginal p(y) = N(A μ + b, A Σ Aᵀ + R).

        Args:
            prior: N(μ, Σ), the distribution of x.

        Returns:
            A `Gaussian` of dimension m: `LowRank` if m > d and R is `Diagonal` or `Isotropic`, `Semidefinite` if Σ and
            R both are, and otherwise `Dense`.

        Raises:
            ValueError: If `prior` is not a `Gaussian` of dimension d.
        """
        mean = self._predict_mean(prior)
        return Gaussian.from_broadcast_leaves(mean, covariance.transform_and_add(prior.cov, self.matrix, self.noise))

    @operation
    def joint(self, prior: Gaussian) -> Annotated[Gaussian, ResultAxes("d+m")]:
        """Compute the joint distribution p(x, y) = p(x) p(y | x).

        Args:
            prior: N(μ, Σ), the distribution of x.

        Returns:
            A `Gaussian` of dimension d + m, with x first: `Semidefinite` if Σ or R is, and otherwise `Dense`.

        Raises:
            ValueError: If `prior` is not a `Gaussian` of dimension d.
        """
        mean = linalg.concatenate([prior.mean, self._predict_mean(prior)], -1, event_ndim=1)
        return Gaussian.from_broadcast_leaves(mean, covariance.join(prior.cov, self.matrix, self.noise))

    @operation
    def posterior(self, prior: Gaussian, y: OutputLike, mask: MaskLike | None = None) -> Gaussian:
        """Compute p(x | y) by Bayes' rule.

        It is N(μ + K (y − A μ − b), Σ − K A Σ), with the gain K = Σ Aᵀ (A Σ Aᵀ + R)⁻¹, in square-root form.

        Args:
            prior: N(μ, Σ), the distribution of x.
            y: `(..., m)`.
            mask: `(..., m)`, True where `y` is observed. The other outputs are ignored, and may be NaN.

        Returns:
            A `Gaussian` of dimension d: `Semidefinite` if Σ or R is, and otherwise `Dense`.

        Raises:
            ValueError: If `prior` is not a `Gaussian` of dimension d, or the observed `y` is not finite or is outside
                the support. Unless R is `Semidefinite`, also if A Σ Aᵀ + R is singular, or if R has a zero variance
                and m > max(2d, 8).
        """
        result = self._observe(prior, y, mask)
        shift = validate_support(result.shift(), result.distance, "y", self.noise)
        return Gaussian.from_broadcast_leaves(prior.mean + shift, result.cov)

    @operation
    def log_evidence(self, prior: Gaussian, y: OutputLike, mask: MaskLike | None = None) -> Scalar:
        """Compute the log marginal likelihood log p(y) = log N(y; A μ + b, A Σ Aᵀ + R).

        Args:
            prior: N(μ, Σ), the distribution of x.
            y: `(..., m)`.
            mask: `(..., m)`, True where `y` is observed. The other outputs are marginalised out, and may be NaN.

        Returns:
            `(...)`, −inf outside the support.

        Raises:
            ValueError: As `posterior` does, except for a `y` outside the support.
        """
        result = self._observe(prior, y, mask)
        rank = result.rank - covariance.count_masked(mask, self.dtype)
        return covariance.combine_log_density(result.distance(), result.log_det, rank)

    @operation
    def reverse(self, prior: Gaussian) -> Annotated[Self, ResultAxes("d m")]:
        """Compute the posterior as a function of y.

        `reverse(prior)(y)` equals `posterior(prior, y)` for `y` in the support.

        Args:
            prior: N(μ, Σ), the distribution of x.

        Returns:
            A `LinearGaussian` from m to d, whose matrix is the gain K. Its noise is `Semidefinite` if Σ or R is, and
            otherwise `Dense`.

        Raises:
            ValueError: If `prior` is not a `Gaussian` of dimension d, or if R has a zero variance, is not
                `Semidefinite`, and m > max(2d, 8).
        """
        mean = self._predict_mean(prior)
        at_zero = compute_update(prior.cov, self.matrix, self.noise, jnp.zeros_like(mean), mean)
        return self.from_broadcast_leaves(at_zero.gain(), prior.mean + at_zero.shift(), at_zero.cov)

    def retract(self, tangent: Tangent) -> Self:
        """Apply a step in local coordinates, for `fit` and `parameterize`.

        Args:
            tangent: The steps of A, `(..., m, d)`, and of b, `(..., m)`, both whitened by R; and the tangent of R.

        Returns:
            A `LinearGaussian` of the same structure.
        """
        matrix = self.matrix + linalg.map_columns(self.noise.unwhiten, tangent[0])
        return self.from_broadcast_leaves(
            matrix, self.offset + self.noise.unwhiten(tangent[1]), self.noise.retract(tangent[2])
        )

    def inverse_retract(self, other: Self) -> Tangent:
        """Compute the step in local coordinates that leads to `other`.

        Args:
            other: A `LinearGaussian` of the same structure.

        Returns:
            The `tangent` for which `retract(tangent)` is `other`.
        """
        coefficients = linalg.map_columns(self.noise.whiten, other.matrix - self.matrix)
        return coefficients, self.noise.whiten(other.offset - self.offset), self.noise.inverse_retract(other.noise)

    def _predict_mean(self, prior: Gaussian) -> Vector:
        check_type(prior, Gaussian, "prior")
        if prior.dim != self.matrix.shape[-1]:
            raise ValueError(
                f"prior has dimension {prior.dim}, but matrix, of shape {self.matrix.shape}, takes inputs of "
                f"dimension {self.matrix.shape[-1]}."
            )
        broadcast_batch_shapes(model=self.batch_shape, prior=prior.batch_shape)
        return linalg.matvec(self.matrix, prior.mean) + self.offset

    def _observe(self, prior: Gaussian, y: Vector, mask: Mask | None) -> Update:
        """A masked output becomes N(0, 1) noise, observed at 0."""
        mean, y = self._predict_mean(prior), validate_points(y, mask, "y", self.noise.dim)
        y = propagate_nan(y, y)
        broadcast_batch_shapes(model=mean.shape[:-1], y=y.shape[:-1])
        if mask is None:
            return compute_update(prior.cov, self.matrix, self.noise, y, mean)
        matrix = jnp.where(mask[..., None], self.matrix, 0)
        return compute_update(
            prior.cov, matrix, covariance.marginalize_masked(self.noise, mask), y, jnp.where(mask, mean, 0)
        )


Gaussian._conditional_type = LinearGaussian


@operation
def _build_validated(matrix: MapLike, offset: OffsetLike | None, noise: Covariance | NoiseLike) -> LinearGaussian:
    matrix, offset = validate_map(matrix, offset)
    noise = as_covariance(noise, "noise")
    if noise.dim != matrix.shape[-2]:
        raise ValueError(
            f"noise has dimension {noise.dim}, but matrix, of shape {matrix.shape}, has {matrix.shape[-2]} outputs."
        )
    return LinearGaussian.from_broadcast_leaves(matrix, offset, noise)
