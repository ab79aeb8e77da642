"""The CUDA thresholds. They are set by launch counts and compile times for an H100, not by timings.

XLA takes 3 to 5 ms to compile each scalar operation, and splits a kernel that keeps over 96 values live.
"""

MIN_KERNEL_BATCH_SIZE = 64  # matrices; fewer do not repay the compile time
ALWAYS_UNROLLED_DIM = 4  # rows; up to here any batch size compiles quickly

MAX_FUSED_RESULT_ENTRIES = 16  # of a result that is left to fuse into its consumers

MAX_CHOLESKY_DIM = 12  # rows
MAX_CHOLESKY_VJP_DIM = 10  # rows
MAX_SOLVE_DIM = 16  # rows
MAX_GRAM_SCHMIDT_PRODUCTS = 410  # multiplications in its dot products: 8 x 8 beside a triangle, or 9 x 9
MAX_STAGE_PRODUCTS = 200  # of those, in the last launch
MAX_GIVENS_DIM = 8  # rows of each triangular block
MAX_UNROLLED_PRODUCT_DIM = 16  # the longest side of either operand
MAX_UNROLLED_SUM_LENGTH = 16  # terms
