"""The tile size for evaluating a batch of integrands at a shared set of points."""

from gaussjax.linalg.dispatch import tuning


def get_point_tile_size(point_count: int, batch_size: int) -> int:
    """A power of two that divides `point_count`, itself a power of two. `batch_size` may be symbolic."""
    size = tuning.POINT_TILE_ELEMENTS >> (max(batch_size, 1) - 1).bit_length() if isinstance(batch_size, int) else 0
    return min(point_count, max(size, tuning.MIN_TILE_POINTS))
