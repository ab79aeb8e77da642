"""Independent groups of coordinates, stored as one batch of small covariances."""

from typing import Annotated, Any, Self

import jax.numpy as jnp
from jax import Array

from gaussjax.core.annotations import Data
from gaussjax.core.checks import require_finite
from gaussjax.core.labels import align_labels
from gaussjax.core.operation import operation
from gaussjax.core.shapes import Mask, Matrix, Scalar, Vector, check_ndim
from gaussjax.covariance import conditioning, density, root
from gaussjax.covariance.algebra import rescale
from gaussjax.covariance.base import Covariance, Tangent
from gaussjax.covariance.dense import as_covariance
from gaussjax.covariance.semidefinite import is_semidefinite

BlocksLike = Annotated[Any, Data("b b", require_finite, must_not_underflow="diagonal")]


class BlockDiagonal(Covariance):
    """Σ = diag(blocks[0], ..., blocks[k − 1]): k independent groups of b consecutive coordinates.

    Densities, masks, samples, entropy, KL divergences between equal block sizes, and `fit` make no d × d array.

    Args:
        blocks: A `(..., k, b, b)` array, or a covariance structure whose last batch axis is k.

    Raises:
        ValueError: If `blocks` has no axis for k, or a block is not square or not positive definite.

    Examples:
        >>> cov = gj.BlockDiagonal([[[2.0, 1.0], [1.0, 2.0]], [[3.0, 0.0], [0.0, 4.0]]])
        >>> print(np.asarray(gj.Gaussian(jnp.zeros(4), cov).variance).round(3))
        [2. 2. 3. 4.]
    """

    _children = ("blocks",)
    _children_share_labels = False
    blocks: Covariance

    @align_labels
    def __init__(self, blocks: Covariance | BlocksLike) -> None:
        self._store(_validate_and_factor(blocks))

    @property
    def _batch_ndim(self) -> int:
        return self.blocks._batch_ndim - 1

    @property
    def _block_count(self) -> int:
        return self.blocks.batch_shape[-1]

    @property
    def dim(self) -> int:
        return self._block_count * self.blocks.dim

    @property
    def num_parameters(self) -> int:
        return self.blocks.num_parameters

    def is_semidefinite(self) -> bool:
        return is_semidefinite(self.blocks)

    def rescale(self, factor: Scalar) -> Self:
        return self.from_leaves(rescale(self.blocks, factor[..., None]))

    def diagonal(self) -> Vector:
        return self._join(self.blocks.diagonal())

    def compute_stddev(self) -> Vector:
        return self._join(root.compute_stddev(self.blocks))

    def transform_root(self, matrix: Matrix) -> Matrix:
        return self._join(root.transform_root(self.blocks, self._split(matrix).swapaxes(-3, -2)).swapaxes(-3, -2))

    def count_normals(self) -> int:
        return self._block_count * root.count_normals(self.blocks)

    def transform_normals(self, z: Array) -> Vector:
        return self._join(root.transform_normals(self.blocks, self._split(z)))

    def whiten(self, residual: Vector) -> Vector:
        return self._join(self.blocks.whiten(self._split(residual)))

    def unwhiten(self, z: Vector) -> Vector:
        return self._join(self.blocks.unwhiten(self._split(z)))

    def solve(self, residual: Vector) -> Vector:
        return self._join(self.blocks.solve(self._split(residual)))

    def log_det(self) -> Scalar:
        return self._sum(self.blocks.log_det())

    def rank(self) -> Scalar:
        return self._sum(self.blocks.rank())

    def squared_mahalanobis(self, x: Vector, mean: Vector) -> Scalar:
        return self._sum(self.blocks.squared_mahalanobis(self._split(x), self._split(mean)))

    def compute_log_density(self, x: Vector, mean: Vector, masked_count: Scalar | int = 0) -> Scalar:
        total = self._sum(density.compute_log_density(self.blocks, self._split(x), self._split(mean)))
        return total + masked_count * density.LOG_2PI / 2

    def compute_masked_log_density(self, x: Vector, mean: Vector, mask: Mask) -> Scalar:
        return self._sum(conditioning.compute_masked_log_density(self.blocks, *map(self._split, (x, mean, mask))))

    def compute_precision_diagonal(self) -> Vector:
        return self._join(density.compute_precision_diagonal(self.blocks))

    def compute_trace_ratio(self, other: Covariance) -> Scalar:
        if isinstance(other, BlockDiagonal) and other.blocks.dim == self.blocks.dim:
            return self._sum(density.compute_trace_ratio(self.blocks, other.blocks))
        return density.compute_trace_ratio_by_root(self, other)

    def marginalize_masked(self, mask: Mask) -> Self:
        return self.from_leaves(conditioning.marginalize_masked(self.blocks, self._split(mask)))

    def condition_masked(self, residual: Vector, mask: Mask) -> tuple[Vector, Self, Self]:
        residual, mask = self._split(residual), self._split(mask)
        shift, conditional, marginal = conditioning.condition_masked(self.blocks, residual, mask)
        shift = jnp.broadcast_to(shift, jnp.broadcast_shapes(shift.shape, mask.shape))
        return self._join(shift), self.from_leaves(conditional), self.from_leaves(marginal)

    def retract(self, tangent: Tangent) -> Self:
        return self.from_leaves(self.blocks.retract(tangent))

    def inverse_retract(self, other: Self) -> Tangent:
        return self.blocks.inverse_retract(other.blocks)

    def _summarize(self) -> str:
        return f"dim={self.dim}, {self._block_count} {type(self.blocks).__name__} blocks"

    def _split(self, x: Vector) -> Matrix:
        return x.reshape(*x.shape[:-1], self._block_count, x.shape[-1] // self._block_count)

    def _join(self, x: Matrix) -> Vector:
        x = jnp.broadcast_to(x, (*x.shape[:-2], self._block_count, x.shape[-1]))
        return x.reshape(*x.shape[:-2], self._block_count * x.shape[-1])

    def _sum(self, values: Array) -> Scalar:
        return jnp.broadcast_to(values, jnp.broadcast_shapes(values.shape, (self._block_count,))).sum(-1)


@operation
def _validate_and_factor(blocks: Covariance | BlocksLike) -> Covariance:
    if not isinstance(blocks, Covariance):
        check_ndim(blocks, "blocks", "k, b, b", "For a single block, pass blocks[None].")
    blocks = as_covariance(blocks, "blocks")
    if blocks.batch_shape[-1:] in ((), (0,)):
        raise ValueError(f"blocks must have a last batch axis of k >= 1 blocks, but is {blocks}.")
    return blocks
