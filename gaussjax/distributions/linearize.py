"""Statistical linear regression: the `LinearGaussian` that approximates a function under a Gaussian."""

import itertools
from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from gaussjax import covariance, linalg
from gaussjax.core.annotations import Function, ResultAxes
from gaussjax.core.checks import require
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.pytree import append_batch_axis
from gaussjax.core.shapes import Matrix, Vector, broadcast_batch_shapes, check_dense_size
from gaussjax.covariance import Covariance, Semidefinite, as_covariance
from gaussjax.distributions.gaussian import Gaussian
from gaussjax.distributions.linear_gaussian import LinearGaussian, NoiseLike

VectorFunction = Annotated[
    Callable[[Vector], Vector],
    Function(lambda arguments: jnp.empty(arguments["gaussian"].dim, arguments["gaussian"].dtype)),
]

_METHODS = ("cubature", "gauss_hermite", "taylor")
_GAUSS_HERMITE_ORDERS = {1: 10, 2: 10, 3: 7, 4: 5}  # by dimension; 3 above these
_MAX_GAUSS_HERMITE_DIM = 10


@operation
def linearize(
    function: VectorFunction,
    gaussian: Gaussian,
    noise: Covariance | NoiseLike | None = None,
    *,
    method: str = "cubature",
) -> Annotated[LinearGaussian, ResultAxes("m d")]:
    """Approximate y = function(x) + noise, for x near `gaussian`, by y | x ~ N(A x + b, Ω + noise).

    The sigma-point methods regress `function(x)` on x, and Ω is the residual covariance. Every method is exact for an
    affine function, and differentiable in `gaussian` and in whatever `function` closes over.

    Args:
        function: From one `(d,)` vector to an `(m,)` vector.
        gaussian: The distribution of x. It may be a batch.
        noise: An `(..., m, m)` array or a covariance structure, or None for no noise.
        method: `"taylor"` takes the Jacobian at the mean, with Ω = 0. `"cubature"` takes 2d points.
            `"gauss_hermite"` takes a product rule with 10, 10, 7 and 5 nodes for d = 1 to 4, and 3 up to d = 10.

    Returns:
        A `LinearGaussian` from d to m. Its noise is `Semidefinite` if `noise` is None.

    Raises:
        ValueError: If `method` is unknown, the shapes do not match, or `function` is not finite at a point.

    Examples:
        >>> model = gj.linearize(jnp.square, gj.Gaussian([3.0], [[1.0]]), method="gauss_hermite")
        >>> print(f"{model.matrix[0, 0]:.2f} {model.offset[0]:.2f} {model.noise.matrix[0, 0]:.2f}")
        6.00 -8.00 2.00
    """
    if method not in _METHODS:
        raise ValueError(f"method must be one of {_METHODS}, but is {method!r}.")
    check_dense_size(gaussian.dim)
    output = jax.eval_shape(function, jax.ShapeDtypeStruct((gaussian.dim,), gaussian.dtype))
    if getattr(output, "ndim", None) != 1:
        raise ValueError(f"function must return one vector of shape (m,), but returns {output}. Use jnp.stack.")

    def evaluate(x: Vector) -> Vector:
        return function(x).astype(x.dtype)

    if method == "taylor":
        mean = jnp.vectorize(evaluate, signature="(d)->(m)")(gaussian.mean)
        matrix = jnp.vectorize(jax.jacfwd(evaluate), signature="(d)->(m,d)")(gaussian.mean)
        residual = Semidefinite.from_leaves(jnp.zeros((output.shape[0], 1), gaussian.dtype))
    else:
        mean, matrix, residual = _regress(evaluate, gaussian, *_make_sigma_points(method, gaussian.dim))
    is_finite = jnp.isfinite(mean).all(-1) & jnp.isfinite(matrix).all((-2, -1))
    require(is_finite, "function", "is not finite at a point where it was evaluated or differentiated")
    cov: Covariance = residual
    if noise is not None:
        cov = as_covariance(noise, "noise")
        if cov.dim != output.shape[0]:
            raise ValueError(f"noise has dimension {cov.dim}, but function returns {output.shape[0]} values.")
        broadcast_batch_shapes(gaussian=gaussian.batch_shape, noise=cov.batch_shape)
        cov = cov if method == "taylor" else covariance.add(residual, cov)
    offset = set_nan_unless(is_finite, mean - linalg.matvec(matrix, gaussian.mean))
    return LinearGaussian.from_broadcast_leaves(matrix, offset, cov)


def _make_sigma_points(method: str, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Points `(n, d)` and positive weights `(n,)` that have the first three moments of N(0, I)."""
    if method == "cubature":
        return dim**0.5 * np.concatenate([np.eye(dim), -np.eye(dim)]), np.full(2 * dim, 1 / (2 * dim))
    if dim > _MAX_GAUSS_HERMITE_DIM:
        raise ValueError(
            f'method="gauss_hermite" needs 3^{dim} points, past the limit of d = {_MAX_GAUSS_HERMITE_DIM}. '
            'Use method="cubature".'
        )
    nodes, weights = np.polynomial.hermite_e.hermegauss(_GAUSS_HERMITE_ORDERS.get(dim, 3))
    indices = np.array(list(itertools.product(range(len(nodes)), repeat=dim)))
    return nodes[indices], (weights / weights.sum())[indices].prod(-1)


def _regress(
    function: Callable[[Vector], Vector], gaussian: Gaussian, unit_points: np.ndarray, weights: np.ndarray
) -> tuple[Vector, Matrix, Semidefinite]:
    """The mean of `function`, its regression matrix, and the residual covariance."""
    unit, root_weights = jnp.asarray(unit_points, gaussian.dtype), jnp.asarray(weights**0.5, gaussian.dtype)
    points = gaussian.mean[..., None, :] + append_batch_axis(gaussian.cov).unwhiten(unit)
    values = jnp.vectorize(function, signature="(d)->(m)")(points).mT
    origin = values[..., :1]  # so that a constant output is exact
    shift = jnp.sum(root_weights**2 * (values - origin), -1, keepdims=True)
    centered, design = root_weights * (values - origin - shift), root_weights[:, None] * unit
    loadings = linalg.matmul(centered, design)
    matrix = linalg.matmul(loadings, linalg.map_columns(gaussian.cov.whiten, jnp.eye(gaussian.dim, dtype=unit.dtype)))
    scale = jnp.abs(values).max(-1) + linalg.matvec(jnp.abs(matrix), jnp.abs(points).max(-2))
    residual = Semidefinite.from_cancelled_root(centered - linalg.matmul(loadings, design.T), scale / 8)
    return (origin + shift)[..., 0], matrix, residual
