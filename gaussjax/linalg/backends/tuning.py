"""Thresholds that hold on every platform."""

import jax

# Accuracy of long float32 sums.
MAX_PRODUCT_ROWS = 2**15  # rows; one product over many more loses digits
CHUNK_ROWS = 2048  # rows in each partial Gram matrix, and in each block of TSQR
CHUNK_ALIGNMENT = 32  # rows
MIN_TSQR_COLUMNS = 4096  # columns of the wide matrix
MIN_TSQR_ASPECT_RATIO = 16  # columns for each row
MIN_SUMMED_MATVEC_LENGTH = 4096  # terms; from JAX 0.12, XLA's product of one long vector loses digits
MATVEC_LOSES_DIGITS = jax.__version_info__ >= (0, 12)

# CholeskyQR is as accurate as Householder QR while each row keeps this share of its variance given all the others.
MAX_VARIANCE_INFLATION = 16  # 1 / that share
MIN_CHOLESKY_QR_ROWS = 49  # rows of a very wide matrix; TSQR is faster for fewer

# A Gram matrix's rounding changes the variance in any direction by up to about eps times this norm: 1e-4 in float32.
MAX_INVERSE_CORRELATION_NORM = 1024
MAX_GRAM_SCHMIDT_ROWS = 36  # on any back end; Householder QR needs no second pass
MIN_BLOCK_CHOLESKY_ROWS = 48  # of all blocks together
MIN_GRAM_CHOLESKY_ROWS = 64  # for fewer, it gains under 1.3x on Householder QR

# Shared factors.
MIN_SHARING_VECTORS = 64  # vectors or masks for each matrix, from which it counts as shared
MIN_VECTORS_PER_DIM = 6  # for each factor and dimension, from which inverting the factor is faster than solving

# Ridge regression.
MIN_AUGMENTED_ROWS = 2048  # rows of one design, from which y is factored with it
MIN_AUGMENTED_BATCH_SIZE = 64  # designs, from which each y is factored with its own
MAX_UNREFINED_FIT_RATIO = 8  # |y| / |residual|, which bounds what iterative refinement can gain

# A Kronecker product plus noise.
MAX_KRONECKER_BLOCKS = 8  # Cholesky factors that cost less than one SVD of the same size
MIN_KRONECKER_PIVOT_ROUNDINGS = 1e4  # of a block's diagonal, in each squared pivot; the SVD is more accurate below

# Recursions over time. Set by launch counts, not by timings.
MIN_PARALLEL_SCAN_STEPS = 256
MAX_PARALLEL_SCAN_ENTRIES = 2**20  # in the matrices of one step; more fill the device by themselves

MAX_REFERENCE_FIT_ELEMENTS = 2**12  # in the data of an eager fit that takes the reference kernels

# Memory.
MAX_WHITENED_BYTES = 2**22  # a gradient holds fewer whitened rows all at once
MAX_CENTRED_BYTES = 2**24  # fewer rows are centred all at once
MAX_COMPONENT_ELEMENTS = 2**18  # in the working arrays of all components together
ROW_TILE_ELEMENTS = 2**27  # on an accelerator, where each further tile costs about ten launches
ROW_TILE_ALIGNMENT = 256  # rows
POINT_TILE_ELEMENTS = 2**12  # quadrature points times batch elements; a power of two
MIN_TILE_POINTS = 64  # a power of two

MAX_UNROLLED_SERIES_TERMS = 24  # for each trip of a loop
MAX_FUSED_SUM_LENGTH = 40  # terms; no back end unrolls a longer sum
