"""The CPU thresholds and JAX version switches. Time a change at an odd batch size, on the oldest and newest JAX."""

import os

import jax

from gaussjax.linalg.backends import tuning as shared

THREAD_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# Before 0.11.1, XLA drops barriers before it fuses, and vectorises fewer loops.
KEEPS_BARRIERS = jax.__version_info__ >= (0, 11, 1)
# From 0.12, XLA compiles a nest of loops as one function, unless it is very long or calls a library.
COMPILES_LOOP_NESTS = jax.__version_info__ >= (0, 12)
# Before 0.11.2, a batched LAPACK call waits on the thread pool that it runs in, so one for each core deadlocks.
BATCHED_LAPACK_CAN_DEADLOCK = jax.__version_info__ < (0, 11, 2) and THREAD_COUNT <= 8

# Batch sizes.
MIN_KERNEL_BATCH_SIZE = 64  # matrices; for fewer, LAPACK calls cost less than compiling a kernel
MIN_LONG_LOOP_SIZE = 512  # batch elements, from which a longer unrolled loop repays its compile time
MIN_THREADED_LOOP_SIZE = 4096  # batch elements; one thread takes fewer
MIN_BARRIER_CALL_ELEMENTS = 256  # where a barrier is a call, a smaller one would split a loop nest

# Unrolled kernels.
ALWAYS_UNROLLED_DIM = 4  # rows of a factor, at any batch size
# Unrolling 5 to 8 rows makes a density 4x faster, but a draw, a marginal or a gradient up to 8x slower.
MAX_UNROLLED_CHOLESKY_DIM = 4 if KEEPS_BARRIERS else 8  # rows
MAX_SHORT_LOOP_DISTANCE_DIM = 8  # rows
MAX_UNROLLED_DISTANCE_DIM = 12  # rows of a factor for each vector
MAX_UNROLLED_SHARED_DISTANCE_DIM = 28  # rows of a shared factor
MAX_UNROLLED_MATMUL_DIM = 12  # the longest side of either operand
MAX_UNROLLED_MATVEC_DIM = 8  # the longest side
MAX_UNROLLED_SHARED_MATVEC_DIM = 20  # the longest side of a shared matrix
MAX_THIN_MATRIX_DIM = 4  # the shortest side; XLA's own product is fast for so few
ALWAYS_UNROLLED_SUM_LENGTH = 8  # terms, at any batch size
MIN_VECTORIZED_AXIS_LENGTH = 16  # elements of a last axis that XLA vectorises by itself
MAX_COLUMN_MAJOR_DIM = 16  # columns of rows that are transposed before several centres read them
VECTOR_LANES = 32  # rows that are summed side by side

# Tiles. A copy of under about 100 numbers is not vectorised, which sets their size.
TILE_SIZES = (104,) if COMPILES_LOOP_NESTS else (136, 64) if KEEPS_BARRIERS else (264, 128)  # matrices; first to fit
MAX_TILE_BYTES = 2**18 if KEEPS_BARRIERS else 2**17
CACHE_CONFLICT_STRIDE = 1024  # bytes; rows that lie a multiple of this apart evict each other
TRANSPOSE_BLOCK_ROWS = 8  # rows moved at a time at such a stride
ROW_TILE_ELEMENTS = 2**19  # working arrays past 32 MB are mapped afresh on each call, which can double its time
MAX_UNROLLED_PANEL_DIM = 8 if KEEPS_BARRIERS else 6  # columns; up to here each is a panel
PANEL_COUNT = 3  # rolled loops over the columns of a larger matrix, which compile in about a second

# Tiled kernels.
MAX_TILED_CHOLESKY_DIM = 40  # rows
MAX_TILED_VECTOR_SOLVE_DIM = 40  # rows of a factor with one or two vectors
MAX_TILED_MATRIX_SOLVE_DIM = 16 if KEEPS_BARRIERS else 24  # rows of a factor with more
MAX_TILED_LQ_ROWS = shared.MAX_GRAM_SCHMIDT_ROWS
MAX_TILED_LQ_ENTRIES = 1500  # beyond them a tile leaves the cache
MAX_JACOBI_DIM = 14  # rows
MAX_NEWTON_SCHULZ_DIM = 40  # rows

# Gram-Schmidt. A LAPACK call would keep a filter's `scan` from compiling as one function.
MAX_GRAM_SCHMIDT_COLUMNS = 72
ALWAYS_GRAM_SCHMIDT_ROWS = 8  # at any batch size
MAX_LOOPED_LQ_ENTRIES = 400  # of a few matrices; beyond them LAPACK is faster
MAX_RIGHT_LOOKING_ROWS = 4
MAX_RIGHT_LOOKING_ENTRIES = 72  # of a few matrices; with a loop inside, a long `scan` is not one function
DOT_ACCUMULATORS = 4  # partial sums, so that an addition need not wait for the last

# Large solves.
MIN_STREAMED_SOLVE_ELEMENTS = 2**18  # in all factors, each with one vector
STREAMED_SOLVE_BATCH_SIZE = 8  # systems, so that a step need not wait for the last
MIN_RECURSIVE_SOLVE_DIM = 200  # both rows of the factor and vectors
MIN_BANDED_DISTANCE_DIM = 256  # rows
BLOCK_ALIGNMENT = 16  # rows

MIN_UNROLLED_DRAW_SIZE = 512  # random numbers

# A recursion over time runs in chunks once its loop is too large to compile as one function.
MIN_PARALLEL_SCAN_ENTRIES = 2**17  # in the matrices of all steps
MAX_PARALLEL_SCAN_DIM = 20  # rows; the tiled kernels end there
