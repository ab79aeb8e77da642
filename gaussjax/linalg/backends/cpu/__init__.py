"""The CPU back end. Peers call LAPACK once for each matrix, which for small ones is nearly all overhead."""

from gaussjax.linalg.backends import tuning as shared_tuning
from gaussjax.linalg.backends.base import Backend
from gaussjax.linalg.backends.cpu import tuning
from gaussjax.linalg.backends.cpu.lapack import call_lapack
from gaussjax.linalg.backends.cpu.selection import prefers_parallel_scan, select_kernel

__all__ = ["BACKEND", "call_lapack"]

BACKEND = Backend("cpu", select_kernel, tuning.ROW_TILE_ELEMENTS, shared_tuning.MAX_PRODUCT_ROWS, prefers_parallel_scan)
