"""Each kernel on both sides of every dispatch threshold."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import stats

import gaussjax as gj
from gaussjax import linalg
from gaussjax.linalg.backends.cpu import tuning
from tests import reference
from tests.helpers import assert_close, covariance, map_and_stack, moments

# (d, batch, float type), where the tests add one matrix to the batch. Our own kernels begin at 64 matrices, and
# from a few hundred they loop over tiles, of which the last overlaps.
SIZES = [
    (4, 600, "float64"), (5, 62, "float32"), (5, 63, "float64"), (8, 600, "float32"), (9, 63, "float64"),
    (12, 600, "float32"), (13, 600, "float64"), (17, 300, "float32"), (36, 260, "float32"), (40, 63, "float64"),
    (41, 63, "float32"),
]  # fmt: skip


def run_every_kernel(mean, cov, x, mask):
    g = gj.Gaussian(mean, cov)
    gradient = jax.grad(lambda cov: gj.Gaussian(mean, cov).log_prob(x).sum())(cov)
    return g.log_prob(x), gradient, moments(g.condition_masked(x, mask))


def compute_expected(mean, cov, x, mask):
    solved_residual = np.linalg.solve(cov, x - mean)
    gradient = (np.outer(solved_residual, solved_residual) - np.linalg.inv(cov)) / 2
    return reference.log_prob(mean, cov, x), gradient, reference.condition_masked(mean, cov, x, mask)


def make_inputs(rng, d, n):
    return rng.standard_normal((n, d)), covariance(rng, d, (n,)), rng.standard_normal((n, d)), rng.random((n, d)) < 0.6


@pytest.mark.parametrize(("d", "n", "dtype"), SIZES, indirect=["dtype"])
@pytest.mark.sweep
def test_a_covariance_per_row(d, n, dtype, rng):
    args = make_inputs(rng, d, n)
    args[1][0, 0, 1] += 1  # one invalid matrix, whose NaN must be confined to its batch element
    actual = jax.jit(jax.vmap(run_every_kernel) if d % 2 else run_every_kernel)(*(np.stack([a[0], *a]) for a in args))
    assert np.isnan(actual[0][0])
    assert_close(jax.tree.map(lambda leaf: leaf[2:], actual), map_and_stack(compute_expected, *(a[1:] for a in args)))


@pytest.mark.parametrize("backend", ["cuda", "reference"])
@pytest.mark.sweep
def test_accelerator_back_ends(backend, rng):
    args, rows = make_inputs(rng, 6, 601), rng.standard_normal((70_001, 5))
    with gj.use_backend(backend):
        assert_close(jax.jit(run_every_kernel)(*args), map_and_stack(compute_expected, *args))
        assert_close(gj.Moments.from_data(rows).covariance, np.cov(rows.T, ddof=0))
        total = linalg.sum_over_tiles(
            lambda w, x: (w[:, None] * x).sum(0), jnp.ones(len(rows)), jnp.asarray(rows**2), row_size=5
        )
    assert_close(total, (rows**2).sum(0))


@pytest.mark.parametrize("d", [8, 28, 29])
@pytest.mark.sweep
def test_factors_shared_by_many_rows(d, dtype, rng):
    mean, cov, x = rng.standard_normal((2, 1, d)), covariance(rng, d, (2, 1)), rng.standard_normal((300, d))

    def compute_results(mean, cov, x):
        g = gj.Gaussian(mean, cov)
        log_prob_gradient = jax.grad(lambda mean, cov: gj.Gaussian(mean, cov).log_prob(x).sum(), (0, 1))(mean, cov)
        likelihood_gradient = jax.grad(lambda mean, cov: gj.Gaussian(mean, cov).log_likelihood(x).sum(), (0, 1))(
            mean, cov
        )
        return g.log_prob(x), log_prob_gradient, likelihood_gradient

    solved_residual = (x - mean) @ np.linalg.inv(cov[:, 0])
    gradient = (
        solved_residual.sum(1, keepdims=True),
        ((solved_residual.mT @ solved_residual)[:, None] - len(x) * np.linalg.inv(cov)) / 2,
    )
    log_prob = map_and_stack(lambda m, c: stats.multivariate_normal.logpdf(x, m[0], c[0]), mean, cov)
    assert_close(jax.jit(compute_results)(mean, cov, x), (log_prob, gradient, gradient))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (9, 9), (10, 4), (2, 60), (20, 20), (21, 20)])
@pytest.mark.sweep
def test_lq(shape, dtype, rng):
    a = rng.standard_normal(shape)
    lower, basis = jax.jit(linalg.lq)(a)
    assert_close((np.matmul(lower, basis), linalg.gram(lower)), (a, a @ a.T))
    assert not np.triu(lower, 1).any() and (np.diag(lower) >= 0).all()


@pytest.mark.parametrize("overlap", [0, 0.96, 0.97, 1 - 1e-6, 1])
@pytest.mark.parametrize("rows", [2, 49])
def test_cholesky_qr_is_accurate_for_nearly_collinear_rows(overlap, rows, rng):
    """For 49 rows, CholeskyQR switches to its fallback at an `overlap` between 0.96 and 0.97."""
    a = rng.standard_normal((rows, 9001), np.float32)
    a[-1] = overlap * a[0] + (1 - overlap**2) ** 0.5 * a[-1]
    lower, basis = jax.jit(linalg.lq)(a)
    assert_close(np.matmul(lower, basis), a)
    if overlap < 1:
        expected = np.abs(np.diag(np.linalg.qr(a.T.astype(float), "r")))
        np.testing.assert_allclose(np.diag(lower), expected, rtol=2e-6 / (1 - overlap**2) ** 0.5)
        assert_close(linalg.gram(basis), np.eye(rows))


@pytest.mark.parametrize("rows", [2, 49])
def test_cholesky_qr_when_squares_underflow_or_overflow(rows, rng):
    a = rng.standard_normal((rows, 9001))
    for scale in (1e-19, 1e19):
        assert_close(jax.jit(linalg.lq)(scale * a)[0], scale * np.linalg.cholesky(a @ a.T))


@pytest.mark.parametrize("overlap", [0, 0.9, 1 - 1e-6])
def test_one_large_factor_under_many_masks(overlap, rng):
    """CholeskyQR applies only while the coordinates are far from linearly dependent."""
    d, scales = 41, np.logspace(-8, 8, 41, dtype=np.float32)[:, None]
    lower = np.linalg.cholesky(covariance(rng, d))
    lower[-1] = overlap * lower[0] + (1 - overlap**2) ** 0.5 * lower[-1]
    lower, keep = (scales * lower).astype(np.float32), rng.random((64, d)) < 0.7
    factors, bases = jax.jit(linalg.lq)(lower, keep)
    for factor, basis, observed in zip(factors, bases, keep, strict=True):
        pivots = np.ones(d)
        pivots[observed] = np.abs(np.diag(np.linalg.qr(lower[observed].T.astype(float), "r")))
        np.testing.assert_allclose(np.diag(factor), pivots, rtol=2e-6 / (1 - overlap**2) ** 0.5)
        assert_close(
            (np.matmul(factor, basis) / scales, linalg.gram(basis)),
            (observed[:, None] * lower / scales, np.diag(observed)),
        )


@pytest.mark.parametrize(("d", "transpose"), [(5, False), (17, True), (65, False), (65, True)])
def test_vector_solve_for_a_large_batch_of_factors(d, transpose, dtype, rng):
    count = 2**18 // d**2 + 5
    lower, x = np.linalg.cholesky(covariance(rng, d, (count,))), rng.standard_normal((count, d))
    nan_padded = np.where(np.tri(d, dtype=bool), lower, np.nan)
    nan_padded[1, 2, 2] = 0
    actual = jax.jit(jax.vmap(lambda *args: linalg.solve(*args, transpose=transpose)))(nan_padded, x)
    assert np.isnan(actual[1]).any()
    expected = np.linalg.solve(lower.mT if transpose else lower, x[..., None])[..., 0]
    assert_close(np.delete(actual, 1, 0), np.delete(expected, 1, 0))


@pytest.mark.parametrize(("d", "transpose"), [(5, True), (16, False), (16, True), (17, True), (25, False)])
def test_many_solves_never_read_the_upper_triangle(d, transpose, dtype, rng):
    lower, rows = np.linalg.cholesky(covariance(rng, d, (70,))), rng.standard_normal((70, 3, d))
    nan_padded = np.where(np.tri(d, dtype=bool), lower, np.nan)
    actual = jax.jit(lambda *args: linalg.solve_rows(*args, transpose=transpose))(nan_padded, rows)
    assert_close(actual, np.linalg.solve(lower.mT if transpose else lower, rows.mT).mT)


@pytest.mark.parametrize(("d", "transpose"), [(199, False), (200, True), (451, False), (451, True)])
def test_large_solves_for_many_rows(d, transpose, dtype, rng):
    lower, rows = np.linalg.cholesky(covariance(rng, d, (2,))), rng.standard_normal((2, 200, d))
    nan_padded = np.where(np.tri(d, dtype=bool), lower, np.nan)
    nan_padded[0, d // 2, d // 2] = 0
    actual = jax.jit(lambda *args: linalg.solve_rows(*args, transpose=transpose))(nan_padded, rows)
    assert np.isnan(actual[0]).all()
    assert_close(actual[1], np.linalg.solve(lower[1].T if transpose else lower[1], rows[1].T).T)


@pytest.mark.parametrize("shape", [(8, 2), (9, 4), (9, 5), (5, 20), (20, 20), (21, 20)])
@pytest.mark.parametrize("count", [63, 64])
def test_matvec_with_a_shared_matrix(shape, count, dtype, rng):
    a, x = rng.standard_normal((2, 1, *shape)), rng.standard_normal((2, count, shape[1]))
    assert_close(jax.jit(linalg.matvec)(a, x), x @ a[:, 0].mT)
    assert_close(jax.jit(jax.vmap(linalg.matvec, (None, 1), 1))(a[:, 0], x), x @ a[:, 0].mT)


@pytest.mark.parametrize("d", [6, 20, 40])
@pytest.mark.sweep
def test_float32_factor_and_its_gradient_stay_near_lapack(d, rng):
    rotation = np.linalg.qr(rng.standard_normal((300, d, d)))[0]
    cov = (rotation * np.logspace(0, -4, d) @ rotation.mT).astype(np.float32)
    weights = np.tril(rng.standard_normal(cov.shape)).astype(np.float32)

    def compute_results(factor, cov):
        lower, solved_residual = jax.vjp(factor, cov)
        return lower, solved_residual(weights.astype(cov.dtype))[0]

    with jax.enable_x64(True):
        exact = jax.device_get(compute_results(jnp.linalg.cholesky, cov.astype(float)))
    ours, lapack = (
        jax.jit(compute_results, static_argnums=0)(factor, cov) for factor in (linalg.cholesky, jnp.linalg.cholesky)
    )
    for actual, baseline, expected in zip(ours, lapack, exact, strict=True):
        errors = [np.median(np.abs(np.asarray(a) - expected).max((1, 2))) for a in (actual, baseline)]
        assert errors[0] < 2 * errors[1]


@pytest.mark.parametrize(("structure", "d"), [(gj.Dense, 2), (gj.Dense, 5), (gj.Diagonal, 5), (gj.LowRank, 3)])
@pytest.mark.slow
def test_hessian_through_scan_and_vmap(structure, d, x64, rng):
    root, x = np.diag(rng.uniform(1, 2, d)), rng.standard_normal((3, d))
    cov = covariance(rng, d) if structure is gj.Dense else root**2

    def build_gaussian(scale):
        if structure is gj.Dense:
            return gj.Gaussian(np.zeros(d), scale * cov).affine(np.eye(d))
        half = scale * np.diag(cov) / 2
        return gj.Gaussian(
            np.zeros(d), structure(2 * half) if structure is gj.Diagonal else structure(jnp.diag(half**0.5), half)
        )

    def total(scale):
        return lax.scan(
            lambda _, row: (None, jax.vmap(lambda s: build_gaussian(s).log_prob(row))(scale[None])), None, x
        )[1].sum()

    distances = np.sum(x @ np.linalg.inv(cov) * x)
    expected = x.size / 2 / 2.0**2 - distances / 2.0**3
    assert_close(jax.hessian(total)(2.0), expected)
    assert_close(jax.grad(jax.grad(total))(2.0), expected)


@pytest.mark.parametrize("d", [3, 8, 16, 40])
@pytest.mark.sweep
def test_float32_error_stays_near_lapack(d, rng):
    """Per-row kernels within 4x of a LAPACK solve's median error, and the shared inverse within 10x."""
    n = 512
    rotation = np.linalg.qr(rng.standard_normal((n, d, d)))[0]
    lower = np.linalg.cholesky(rotation * np.logspace(0, -6, d) @ rotation.mT).astype(np.float32)
    z = rng.standard_normal((n, d, 1))

    def compute_error_ratio(lower):
        x = (lower @ z).astype(np.float32)
        exact = np.sum(np.linalg.solve(lower.astype(float), x.astype(float)) ** 2, (-2, -1))
        lapack = jnp.sum(
            jax.scipy.linalg.solve_triangular(np.broadcast_to(lower, (n, d, d)), x, lower=True) ** 2, (-2, -1)
        )
        ours = gj.Gaussian(np.zeros(d), gj.Dense.from_cholesky(lower)).squared_mahalanobis(x[..., 0])
        return np.median(np.abs(ours / exact - 1)) / np.median(np.abs(lapack / exact - 1))

    assert compute_error_ratio(lower) < 4
    assert compute_error_ratio(lower[0]) < 10


@pytest.mark.skipif(not tuning.BATCHED_LAPACK_CAN_DEADLOCK, reason="batched LAPACK calls cannot hang here")
def test_no_batched_lapack_call_where_it_can_deadlock():
    def run_decompositions(cov, x):
        g = gj.Gaussian(x, cov)
        return g.condition([3], x[:1]), g.whiten(x), g.principal_axes(), gj.Dense.from_floored_scatter(cov, x)

    lowered = (
        jax.jit(jax.vmap(run_decompositions))
        .trace(np.ones((7, 30, 30)), np.ones((7, 30)))
        .lower(lowering_platforms=("cpu",))
    )
    calls = [line for line in lowered.as_text().splitlines() if "@lapack" in line]
    assert len(calls) >= 5 and not any("7x" in call for call in calls)


@pytest.mark.parametrize("d", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_large_updates_keep_their_accuracy_at_any_sensor_precision(d, rng):
    """The Gram matrix is factored for the first sensor, and rejected for the last."""
    cov, matrix = covariance(rng, d), rng.standard_normal((d // 2, d)) / d**0.5
    for variance in 10.0 ** np.arange(0, -7, -1):
        sensor = gj.LinearGaussian(matrix, None, gj.Isotropic(variance, d // 2))
        lower = np.asarray(sensor.posterior(gj.Gaussian(np.zeros(d), cov), np.ones(d // 2)).scale_tril, float)
        whitened = lower.T @ (np.linalg.inv(cov) + matrix.T @ matrix / variance) @ lower
        assert np.abs(whitened - np.eye(d)).max() < max(5e-5, 1e-6 / variance**0.5)
