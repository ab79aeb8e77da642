"""Every kernel of every back end, on both sides of each threshold, against the reference back end and float64."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from gaussjax import linalg
from gaussjax.linalg.backends import tuning as shared
from gaussjax.linalg.backends.cpu import tuning as cpu
from gaussjax.linalg.backends.cuda import kernels
from gaussjax.linalg.backends.cuda import tuning as cuda
from tests.helpers import assert_close, covariance, record_kernels

BATCH = max(cpu.MIN_KERNEL_BATCH_SIZE, cuda.MIN_KERNEL_BATCH_SIZE)
TILED = 2 * max(cpu.TILE_SIZES) + 1  # the last tile overlaps
LONG = cpu.MIN_LONG_LOOP_SIZE


def make_lower(rng, n, d):
    return np.linalg.cholesky(covariance(rng, d, (n,)))


def factor_gram(a):
    return np.linalg.cholesky(a @ a.mT)


def solve_columns(lower, x):
    return np.linalg.solve(lower, x[..., None])[..., 0]


# Each problem is (function, operands, float64 result). The first operand has the batch, and gets the NaN.


def cholesky(rng, n, d):
    matrix = covariance(rng, d, (n,))
    return linalg.cholesky, (matrix,), np.linalg.cholesky(matrix)


def solve(rng, n, d, factor_count=None, transpose=False):
    lower, x = make_lower(rng, factor_count or n, d), rng.standard_normal((n, d))
    expected = solve_columns(lower.mT if transpose else lower, x)
    return lambda x, lower: linalg.solve(lower, x, transpose=transpose), (x, lower), expected


def solve_rows(rng, n, d, row_count):
    lower, rows = make_lower(rng, n, d), rng.standard_normal((n, row_count, d))
    return lambda rows, lower: linalg.solve_rows(lower, rows), (rows, lower), np.linalg.solve(lower, rows.mT).mT


def log_abs_det(rng, n, d):
    lower = -make_lower(rng, n, d)
    return linalg.log_abs_det, (lower,), np.linalg.slogdet(lower)[1]


def mahalanobis(rng, n, d, factor_count=None, inverted=False):
    lower, (x, mean) = make_lower(rng, factor_count or n, d), rng.standard_normal((2, n, d))
    operands = x, np.linalg.inv(lower) if inverted else lower, mean
    expected = np.sum((np.linalg.inv(lower) @ (x - mean)[..., None]) ** 2, (-2, -1))
    return (
        lambda x, triangle, mean: linalg.squared_mahalanobis(triangle, x, mean, inverted=inverted),
        operands,
        expected,
    )


def mapped_mahalanobis(rng, n, d):
    lower, x = make_lower(rng, 2, d), rng.standard_normal((n, d))
    function = jax.vmap(lambda x, lower: linalg.squared_mahalanobis(lower, x, 0 * x), (0, None))
    return function, (x, lower), np.sum(solve_columns(lower, x[:, None]) ** 2, -1)


def distance_plus_log_det(rng, n, d):
    _, (x, lower, mean), distance = mahalanobis(rng, n, d)
    return linalg.mahalanobis_plus_log_det, (lower, x, mean), distance + 2 * np.linalg.slogdet(lower)[1]


def solved_squared_norm(rng, n, d):
    lower, root = make_lower(rng, n, d), rng.standard_normal((n, d, d))
    return linalg.solved_squared_norm, (lower, root), np.sum(np.linalg.solve(lower, root) ** 2, (-2, -1))


def lq(rng, n, row_count, column_count, ends_triangular=False):
    a = rng.standard_normal((n, row_count, column_count)) / column_count**0.5 + 2 * np.eye(row_count, column_count)
    offset = column_count - row_count if ends_triangular else column_count
    lower = factor_gram(np.tril(a, offset))
    expected = lower, np.linalg.solve(lower, np.tril(a, offset))
    return lambda a: linalg.lq(jnp.tril(a, offset), ends_triangular=ends_triangular), (a,), expected


def masked_lq_solve(rng, n, d, factor_count=None):
    lower, keep, x = make_lower(rng, factor_count or n, d), rng.random((n, d)) < 0.7, rng.standard_normal((n, d))
    keep[:, 0] = True
    gram = np.where(keep[..., None] & keep[:, None], lower @ lower.mT, np.eye(d))
    return lambda x, lower: linalg.masked_lq_solve(lower, keep, x)[2], (x, lower), solve_columns(gram, x)


def permuted_lq(rng, n, d):
    lower, order = make_lower(rng, n, d), rng.permutation(d)
    return lambda lower: linalg.permuted_lq(lower, order), (lower,), factor_gram(lower[:, order])


def block_lq(rng, n, m, d):
    a, b, c = rng.standard_normal((n, m, d)), make_lower(rng, n, m), make_lower(rng, n, d)
    a[:, -1] = c[:, d // 2]  # a sensor that reads one coordinate
    lower = factor_gram(np.block([[a, b], [c, np.zeros((n, d, m))]]))

    def factor(a, b, c):
        return linalg.block_lq(a, jnp.tril(b), jnp.tril(c), graded=True, triangular=True)

    return factor, (a, b, c), (lower[:, :m, :m], lower[:, m:, :m], lower[:, m:, m:])


def weighted_ridge(rng, n, d):
    design, (weight, y) = rng.standard_normal((n, d, 2)), rng.standard_normal((2, n, d))
    gram = np.eye(2) + design.mT @ design
    expected = np.linalg.cholesky(gram), solve_columns(gram, (design.mT @ (weight * y)[..., None])[..., 0])
    return linalg.solve_weighted_ridge, (design, weight, y), expected


def tall_ridge(rng, n, row_count):
    design, y = rng.standard_normal((n, row_count, 2)), rng.standard_normal((n, row_count))
    expected = solve_columns(np.eye(2) + design.mT @ design, (design.mT @ y[..., None])[..., 0])
    return lambda design, y: linalg.solve_tall_ridge(linalg.Ridge.from_design(design), y)[1], (design, y), expected


def matmul(rng, n, d):
    a, b = rng.standard_normal((n, 3, d)), rng.standard_normal((n, d, 2))
    return linalg.matmul, (a, b), a @ b


def matvec(rng, n, row_count, d, matrix_count=None):
    a, x = rng.standard_normal((matrix_count or n, row_count, d)), rng.standard_normal((n, d))
    return lambda x, a: linalg.matvec(a, x), (x, a), (a @ x[..., None])[..., 0]


def squared_norm(rng, n, d):
    x = rng.standard_normal((n, d))
    return linalg.squared_norm, (x,), np.sum(x**2, -1)


def coordinate_terms(rng, n, d, other_shape=()):
    a, b = rng.standard_normal((n, *(1,) * len(other_shape), d)), rng.standard_normal((*other_shape, d))
    return lambda a, b: linalg.sum_coordinate_terms(jnp.multiply, a, b), (a, b), np.sum(a * b, -1)


def log_sum_exp(rng, n, d):
    x = rng.standard_normal((n, d))
    return linalg.log_sum_exp, (x,), np.log(np.exp(x).sum(-1))


def row_moments(rng, n, row_count, d):
    x = rng.standard_normal((n, row_count, d))
    return lambda x: linalg.compute_row_moments(x, None, False)[1:], (x,), (x.mean(1), x.var(1))


def singular_values(rng, n, d):
    root = rng.standard_normal((n, d, d))
    return lambda root: linalg.principal_axes(root)[0], (root,), np.linalg.svd(root, compute_uv=False) ** 2


def procrustes(rng, n, d):
    a, b = make_lower(rng, n, d), make_lower(rng, n, d)
    left, _, right = np.linalg.svd(b.mT @ a)
    return linalg.procrustes_distance, (a, b), np.sum((a - b @ left @ right) ** 2, (-2, -1))


def make_threshold_cases(backend, operation, kernel, problem, threshold, get_sizes, step=1):
    """`kernel` is selected at the threshold, and not one step beyond it."""
    for size, is_selected in ((threshold, True), (threshold + step, False)):
        sizes = get_sizes(size)
        name = f"{backend}-{operation}-{'' if is_selected else 'not-'}{kernel}-{'x'.join(map(str, sizes))}"
        is_slow = not is_selected or math.prod(sizes[:2]) > 12 * TILED
        marks = [pytest.mark.slow] if is_slow else []
        yield pytest.param(backend, operation, kernel, is_selected, problem, sizes, id=name, marks=marks)


def find_largest_square(ends_triangular):
    counts = (kernels.count_gram_schmidt_products(d, d, ends_triangular) for d in range(1, 99))
    return sum(count <= cuda.MAX_GRAM_SCHMIDT_PRODUCTS for count in counts)


SHARING = shared.MIN_SHARING_VECTORS
STREAMED = -(-cpu.MIN_STREAMED_SOLVE_ELEMENTS // 17**2)
LOOPED = math.isqrt(cpu.MAX_LOOPED_LQ_ENTRIES) if cpu.COMPILES_LOOP_NESTS else cpu.ALWAYS_GRAM_SCHMIDT_ROWS
RECURSIVE, INVERTED = cpu.MIN_RECURSIVE_SOLVE_DIM, shared.MIN_VECTORS_PER_DIM

# The operation, the kernel, the problem, the threshold, and the problem's sizes at a value of it.
CPU_THRESHOLDS = [
    ("cholesky", "cholesky_unrolled", cholesky, cpu.ALWAYS_UNROLLED_DIM, lambda d: (2, d)),
    ("cholesky", "cholesky_unrolled", cholesky, cpu.MAX_UNROLLED_CHOLESKY_DIM, lambda d: (TILED, d)),
    ("cholesky", "cholesky_tiled", cholesky, cpu.MAX_TILED_CHOLESKY_DIM, lambda d: (TILED, d)),
    ("cholesky", "cholesky_tiled", cholesky, BATCH, lambda n: (n, 9), -1),
    ("cholesky_vjp", "cholesky_vjp_tiled", cholesky, cpu.ALWAYS_UNROLLED_DIM + 1, lambda d: (TILED, d), -1),
    ("solve", "solve_unrolled", solve, cpu.ALWAYS_UNROLLED_DIM, lambda d: (BATCH, d)),
    ("solve", "solve_by_inverse", solve, SHARING, lambda n: (n, 5, 1), -1),
    ("solve", "solve_by_inverse", solve, INVERTED * 30, lambda n: (n, 30, 1, True), -1),
    ("solve_rows", "solve_tiled", solve, cpu.MAX_TILED_VECTOR_SOLVE_DIM, lambda d: (BATCH, d, BATCH, True)),
    ("solve_rows", "solve_tiled", solve_rows, cpu.MAX_TILED_MATRIX_SOLVE_DIM, lambda d: (TILED, d, 3)),
    ("solve_rows", "solve_recursive_blocked", solve_rows, RECURSIVE, lambda d: (2, d, RECURSIVE), -1),
    ("log_abs_det", "log_abs_det_unrolled", log_abs_det, cpu.ALWAYS_UNROLLED_SUM_LENGTH, lambda d: (2, d)),
    ("squared_mahalanobis", "mahalanobis_unrolled", mahalanobis, cpu.ALWAYS_UNROLLED_DIM, lambda d: (2, d)),
    ("squared_mahalanobis", "mahalanobis_unrolled", mahalanobis, cpu.MAX_SHORT_LOOP_DISTANCE_DIM, lambda d: (BATCH, d)),
    ("squared_mahalanobis", "mahalanobis_unrolled", mahalanobis, cpu.MAX_UNROLLED_DISTANCE_DIM, lambda d: (LONG, d)),
    ("squared_mahalanobis", "mahalanobis_unrolled", mahalanobis, cpu.MAX_UNROLLED_SHARED_DISTANCE_DIM,
     lambda d: (LONG, d, 1, True)),
    ("squared_mahalanobis", "mahalanobis_by_inverse", mahalanobis, INVERTED * 30, lambda n: (n, 30, 1), -1),
    ("squared_mahalanobis", "mahalanobis_banded", mahalanobis, cpu.MIN_BANDED_DISTANCE_DIM,
     lambda d: (INVERTED * d, d, 1), -1),
    ("squared_mahalanobis", "mahalanobis_rows_last", mapped_mahalanobis, SHARING, lambda n: (n, 3), -1),
    ("mahalanobis_plus_log_det", "mahalanobis_plus_log_det_unrolled", distance_plus_log_det,
     cpu.MAX_UNROLLED_DISTANCE_DIM, lambda d: (LONG, d)),
    ("solved_squared_norm", "run_fused_in_tiles", solved_squared_norm, cpu.MAX_TILED_MATRIX_SOLVE_DIM,
     lambda d: (TILED, d)),
    ("lq", "gram_schmidt_tiled", lq, LOOPED, lambda d: (2, d, d)),
    ("lq", "gram_schmidt_tiled", lq, cpu.MAX_TILED_LQ_ROWS, lambda d: (BATCH, d, 40)),
    ("lq", "gram_schmidt_tiled", lq, cpu.MAX_TILED_LQ_ENTRIES // 30, lambda c: (BATCH, 30, c)),
    ("lq_vjp", "lq_vjp_tiled", lq, cpu.MAX_GRAM_SCHMIDT_COLUMNS, lambda c: (TILED, 3, c)),
    ("lq", "cholesky_qr", lq, shared.MIN_TSQR_COLUMNS, lambda c: (2, shared.MIN_CHOLESKY_QR_ROWS, c), -1),
    ("lq", "gram_cholesky_lq", lq, shared.MIN_GRAM_CHOLESKY_ROWS, lambda rows: (2, rows, 80), -1),
    ("lq", "masked_cholesky_qr", masked_lq_solve, SHARING, lambda n: (n, cpu.MAX_TILED_LQ_ROWS + 1, 1), -1),
    ("block_lq", "block_lq_tiled", block_lq, cpu.MAX_TILED_LQ_ROWS - 8, lambda d: (TILED, 8, d)),
    ("block_lq", "block_lq_tiled", block_lq, BATCH, lambda n: (n, 2, 3), -1),
    ("block_lq", "block_lq_by_cholesky", block_lq, shared.MIN_BLOCK_CHOLESKY_ROWS - 8, lambda d: (2, 8, d), -1),
    ("permuted_lq", "run_fused_in_tiles", permuted_lq, BATCH, lambda n: (n, 5), -1),
    ("masked_lq_solve", "run_fused_in_tiles", masked_lq_solve, cpu.MAX_TILED_LQ_ROWS, lambda d: (TILED, d)),
    ("weighted_ridge", "solve_augmented_batch", weighted_ridge, shared.MIN_AUGMENTED_BATCH_SIZE, lambda n: (n, 5), -1),
    ("tall_ridge", "solve_augmented_tall", tall_ridge, shared.MIN_AUGMENTED_ROWS, lambda rows: (2, rows), -1),
    ("matmul", "matmul_unrolled", matmul, cpu.MAX_UNROLLED_MATMUL_DIM, lambda d: (2, d)),
    ("matvec", "matvec_unrolled", matvec, cpu.MAX_UNROLLED_MATVEC_DIM, lambda d: (2, 5, d)),
    ("matvec", "matvec_shared", matvec, cpu.MAX_UNROLLED_SHARED_MATVEC_DIM, lambda d: (SHARING, 5, d, 1)),
    ("matvec", "matvec_shared", matvec, cpu.MAX_THIN_MATRIX_DIM + 1, lambda rows: (SHARING, rows, 12, 1), -1),
    ("sum_last_axis", "sum_unrolled", squared_norm, cpu.ALWAYS_UNROLLED_SUM_LENGTH, lambda d: (2, d)),
    ("sum_last_axis", "sum_unrolled", squared_norm, shared.MAX_FUSED_SUM_LENGTH, lambda d: (LONG, d)),
    ("sum_last_axis", "sum_materialized", coordinate_terms, LONG, lambda n: (n, 3), -1),
    ("max_last_axis", "max_unrolled", log_sum_exp, shared.MAX_FUSED_SUM_LENGTH, lambda d: (2, d)),
    ("sum_last_axis", "sum_rolled", lambda rng, n, d: coordinate_terms(rng, n, d, (8,)),
     shared.MAX_FUSED_SUM_LENGTH + 1, lambda d: (LONG // 8, d), -1),
    ("sum_chunks", "sum_chunks_in_lanes", row_moments, cpu.MIN_VECTORIZED_AXIS_LENGTH - 1,
     lambda d: (2, shared.ROW_TILE_ALIGNMENT, d)),
    ("left_svd", "jacobi_svd_tiled", singular_values, cpu.MAX_JACOBI_DIM, lambda d: (TILED, d)),
    ("polar", "polar_newton_schulz", procrustes, cpu.MAX_NEWTON_SCHULZ_DIM, lambda d: (BATCH, d)),
]  # fmt: skip
if cpu.COMPILES_LOOP_NESTS:
    CPU_THRESHOLDS.append(("solve", "solve_streamed", solve, STREAMED, lambda n: (n, 17), -1))

CUDA_THRESHOLDS = [
    ("cholesky", "cholesky_per_thread", cholesky, cuda.ALWAYS_UNROLLED_DIM, lambda d: (2, d)),
    ("cholesky", "cholesky_per_thread", cholesky, cuda.MAX_CHOLESKY_DIM, lambda d: (BATCH, d)),
    ("cholesky", "cholesky_per_thread", cholesky, BATCH, lambda n: (n, 5), -1),
    ("cholesky_vjp", "cholesky_vjp_per_thread", cholesky, cuda.MAX_CHOLESKY_VJP_DIM, lambda d: (BATCH, d)),
    ("solve", "solve_per_thread", solve, cuda.MAX_SOLVE_DIM, lambda d: (BATCH, d, BATCH, True)),
    ("solve", "solve_by_inverse", solve, cuda.MAX_SOLVE_DIM + 1, lambda d: (INVERTED * d + SHARING, d, 1), -1),
    ("log_abs_det", "log_abs_det_per_thread", log_abs_det, cuda.MAX_SOLVE_DIM, lambda d: (BATCH, d)),
    ("squared_mahalanobis", "mahalanobis_per_thread", mahalanobis, cuda.MAX_SOLVE_DIM, lambda d: (BATCH, d)),
    ("squared_mahalanobis", "mahalanobis_per_thread", mahalanobis, BATCH, lambda n: (n, 5, 1, True), -1),
    ("squared_mahalanobis", "mahalanobis_by_inverse", mahalanobis, INVERTED * 30, lambda n: (n, 30, 1), -1),
    ("lq", "gram_schmidt_per_thread", lq, find_largest_square(False), lambda d: (BATCH, d, d)),
    ("lq", "gram_schmidt_per_thread", lq, BATCH, lambda n: (n, 5, 7, True), -1),
    ("lq", "gram_schmidt_per_thread", masked_lq_solve, find_largest_square(True), lambda d: (BATCH, d)),
    ("lq", "cholesky_qr", lq, shared.MIN_CHOLESKY_QR_ROWS, lambda rows: (2, rows, shared.MIN_TSQR_COLUMNS), -1),
    ("block_lq", "block_lq_by_givens", block_lq, cuda.MAX_GIVENS_DIM, lambda d: (BATCH, 3, d)),
    ("block_lq", "block_lq_by_givens", block_lq, cuda.MAX_GIVENS_DIM, lambda m: (BATCH, m, 2)),
    ("weighted_ridge", "solve_augmented_batch", weighted_ridge, shared.MIN_AUGMENTED_BATCH_SIZE, lambda n: (n, 5), -1),
    ("tall_ridge", "solve_augmented_tall", tall_ridge, shared.MIN_AUGMENTED_ROWS, lambda rows: (2, rows), -1),
    ("matmul", "matmul_unrolled", matmul, cuda.MAX_UNROLLED_PRODUCT_DIM, lambda d: (2, d)),
    ("matvec", "matvec_unrolled", matvec, cuda.MAX_UNROLLED_PRODUCT_DIM, lambda d: (2, 5, d)),
    ("sum_last_axis", "sum_unrolled", squared_norm, cuda.MAX_UNROLLED_SUM_LENGTH, lambda d: (2, d)),
]

CASES = [
    case
    for backend, thresholds in (("cpu", CPU_THRESHOLDS), ("cuda", CUDA_THRESHOLDS))
    for threshold in thresholds
    for case in make_threshold_cases(backend, *threshold)
]


def compile_with_gradient(backend, function, operands):
    """The value on its own, since a derivative may compute it in another way; and the gradient of a weighted sum."""

    def compute_loss(*operands):
        leaves = jax.tree.leaves(function(*operands))
        return sum(jnp.sum(np.random.default_rng(0).standard_normal(leaf.shape) * leaf) for leaf in leaves)

    def run(*operands):
        with gj.use_backend(backend):
            return function(*operands), jax.grad(compute_loss, range(len(operands)))(*operands)

    return jax.jit(run).lower(*operands).compile()


@pytest.mark.parametrize(("backend", "operation", "kernel", "is_selected", "problem", "sizes"), CASES)
@pytest.mark.sweep
def test_kernel(backend, operation, kernel, is_selected, problem, sizes, rng):
    function, operands, expected = problem(rng, *sizes)
    with record_kernels() as selected:
        program = compile_with_gradient(backend, function, operands)
    assert ((backend, operation, kernel) in selected) == is_selected
    actual, gradients = program(*operands)
    with jax.enable_x64(True):
        reference, reference_gradients = jax.device_get(
            compile_with_gradient("reference", function, operands)(*operands)
        )
    assert_close(reference, expected)
    assert_close(actual, expected)
    assert_close(gradients, reference_gradients, 2e-4)

    operands[0][(0,) * operands[0].ndim] = np.nan
    actual, gradients = program(*operands)
    assert all(np.isnan(leaf[0]).any() for leaf in jax.tree.leaves(actual))
    others = jax.tree.map(lambda leaf: leaf[1:], ((actual, gradients[0]), (expected, reference_gradients[0])))
    assert_close(*others, 2e-4)


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("matrix", "noise", "cov"),
    [
        ([[1, 0]], [[1e-4]], [[1e-4, 5e-5], [5e-5, 7500]]),
        ([[0, 1]], [[1e-8]], [[7500, 5e-9], [5e-9, 1e-8]]),
        (np.eye(2), [[2e-10, 1e-10], [1e-10, 3e-10]], [[2e-10, 1e-10], [1e-10, 3e-10]]),
        ([[0, 1], [0, 1]], np.diag([2e-8, 2e-8]), [[7500, 5e-9], [5e-9, 1e-8]]),
    ],
)
@pytest.mark.sweep
def test_near_exact_sensor_in_float32(backend, matrix, noise, cov):
    with gj.use_backend(backend):
        prior = gj.Gaussian([0, 0], [[1e4, 5e3], [5e3, 1e4]]).broadcast_to(BATCH)
        posterior = gj.LinearGaussian(matrix, None, noise).posterior(prior, np.full(len(matrix), 3))
        np.testing.assert_allclose(posterior.covariance_matrix[0], cov, rtol=1e-2)


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize("decades", [0, 12])
@pytest.mark.sweep
def test_posterior_is_accurate_at_any_scale(backend, decades, rng):
    d, scales = 8, np.logspace(-decades, decades, 8)
    lower = (scales[:, None] * make_lower(rng, BATCH, d)).astype(np.float32)
    variances = (1e-6 * scales[::2] ** 2).astype(np.float32)
    with gj.use_backend(backend):
        sensor = gj.LinearGaussian(np.eye(d)[::2], None, gj.Diagonal(variances))
        actual = sensor.posterior(gj.Gaussian(np.zeros(d), gj.Dense.from_cholesky(lower)), np.zeros(4)).scale_tril
    scaled = lower / scales[:, None]
    expected = np.linalg.inv(np.linalg.inv(scaled @ scaled.mT) + np.diag(np.tile([1e6, 0], 4)))
    actual, stddev = np.asarray(actual, float) / scales[:, None], np.sqrt(np.diagonal(expected, 0, 1, 2))
    errors = np.abs((actual @ actual.mT - expected) / stddev[..., None] / stddev[:, None]).max((1, 2))
    # Gram-Schmidt cancels a row down to the sensor's 1e-3, exactly only with fused multiply-adds. Givens does not.
    assert errors.max() < (3e-6 if backend == "cuda" else 1e3 * np.finfo(np.float32).eps)


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize(("row_count", "column_count"), [(4, 6), (3, 3), (4, 4), (6, 10), (8, 8)])
@pytest.mark.sweep
def test_lq_of_dependent_rows_reproduces_the_gram_matrix(backend, row_count, column_count, rng):
    """Pairs of parallel rows leave pivots that are only rounding error."""
    a = rng.standard_normal((BATCH * 4, row_count, 2)) @ rng.standard_normal((BATCH * 4, 2, column_count))
    a[:, 1::2] = a[:, :-1:2] * rng.choice([0.125, 0.3], (len(a), 1, 1))
    with gj.use_backend(backend):
        factor = jax.jit(lambda a: linalg.lq(a, graded=True)[0])
        for lower in (np.asarray(factor(a), float), np.stack([factor(matrix) for matrix in a], dtype=float)):
            errors = np.abs(lower @ lower.mT - a @ a.mT).max((1, 2))
            assert np.all(errors < 2e-6 * np.abs(a @ a.mT).max((1, 2)))


@pytest.mark.parametrize("backend", ["reference", "cpu", "cuda"])
def test_every_cholesky_kernel_rejects_the_same_matrices(backend, rng):
    matrices = covariance(rng, 5, (BATCH,))
    matrices[0, 3, 1] += 0.1
    matrices[1], matrices[2, 4, 4], matrices[3, 2, 2] = 1, -1, np.inf
    with gj.use_backend(backend):
        pivots = np.diagonal(jax.jit(linalg.cholesky)(matrices), 0, 1, 2)
    assert np.isnan(pivots[:4]).all() and np.isfinite(pivots[4:]).all()
