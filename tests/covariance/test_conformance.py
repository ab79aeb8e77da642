"""Every structure through every operation of `Gaussian`, against SciPy and float64 NumPy."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import stats

import gaussjax as gj
from gaussjax.covariance import rescale
from tests import reference
from tests.helpers import (
    KEY,
    STRUCTURES,
    Equicorrelated,
    assert_close,
    each_structure,
    gaussian,
    make_covariance_and_matrix,
    map_and_stack,
    moments,
)

D = 4
GIVEN = [3, 0]
AFFINE_MATRIX = np.random.default_rng(1).standard_normal((D + 1, D))
ROWS = np.random.default_rng(2).standard_normal((7, D))
WEIGHTS = np.arange(7.0)
MASKS = np.array([[True, False, True, True], [False] * 4, [True] * 4])


def run_core_operations(g, x, mask):
    return {
        "log_prob": g.log_prob(x),
        "masked log_prob": g.log_prob(x, mask),
        "log_likelihood": g.log_likelihood(ROWS, weights=WEIGHTS),
        "entropy": g.entropy(),
        "marginal": moments(g.marginal(GIVEN)),
        "condition": moments(g.condition(GIVEN, x[..., :2])),
        "condition_masked": moments(g.condition_masked(x, mask)),
        "affine": moments(g.affine(AFFINE_MATRIX[:2], AFFINE_MATRIX[:2, 0])),
    }


def run_all_operations(g, x, mask):
    variances, axes = g.principal_axes()
    return run_core_operations(g, x, mask) | {
        "moments": (g.mean, g.covariance_matrix, g.variance, g.stddev, g.cov.matrix),
        "natural": g.natural_parameters,
        "scale_tril": g.scale_tril,
        "correlations": (g.correlation_matrix, g.partial_correlation_matrix),
        "distance": (g.mahalanobis(x), jnp.sum(g.whiten(x) ** 2, -1), g.unwhiten(g.whiten(x))),
        "of Moments": g.log_likelihood(gj.Moments.from_data(ROWS.astype(g.dtype))),
        "axes": (variances, jnp.einsum("...ik,...k,...jk", axes, variances, axes, precision="highest")),
        "project": jnp.einsum("...ik,...k", axes, g.project(x), precision="highest"),
        "tall affine": moments(g.affine(AFFINE_MATRIX)),
        "leading": (moments(g.marginal([0, 1])), moments(g.condition([0], x[..., :1]))),
        "conditional": moments(g.conditional(GIVEN)(x[..., :2])),
        "impute": g.impute(jnp.where(mask, x, jnp.nan)),
        "to_dense": moments(g.to_dense()),
        "mass": g.mass_outside(2.0),
    }


def compute_expected(mean, cov, x, mask):
    precision, normal = np.linalg.inv(cov), stats.multivariate_normal(mean, cov)
    distance = (x - mean) @ precision @ (x - mean)
    return {
        "log_prob": normal.logpdf(x),
        "masked log_prob": reference.log_prob(mean, cov, x, mask),
        "log_likelihood": WEIGHTS @ normal.logpdf(ROWS),
        "entropy": normal.entropy(),
        "marginal": (mean[GIVEN], cov[np.ix_(GIVEN, GIVEN)]),
        "condition": reference.condition(mean, cov, GIVEN, x[:2]),
        "condition_masked": reference.condition_masked(mean, cov, x, mask),
        "affine": (AFFINE_MATRIX[:2] @ mean + AFFINE_MATRIX[:2, 0], AFFINE_MATRIX[:2] @ cov @ AFFINE_MATRIX[:2].T),
        "moments": (mean, cov, np.diag(cov), np.sqrt(np.diag(cov)), cov),
        "natural": (precision @ mean, precision),
        "scale_tril": np.linalg.cholesky(cov),
        "correlations": (reference.unit_diagonal(cov), 2 * np.eye(D) - reference.unit_diagonal(precision)),
        "distance": (np.sqrt(distance), distance, x),
        "of Moments": normal.logpdf(ROWS).sum(),
        "axes": (np.linalg.eigvalsh(cov)[::-1], cov),
        "project": x - mean,
        "tall affine": (AFFINE_MATRIX @ mean, AFFINE_MATRIX @ cov @ AFFINE_MATRIX.T),
        "leading": ((mean[:2], cov[:2, :2]), reference.condition(mean, cov, [0], x[:1])),
        "conditional": reference.condition(mean, cov, GIVEN, x[:2]),
        "impute": reference.condition_masked(mean, cov, x, mask)[0],
        "to_dense": (mean, cov),
        "mass": stats.chi2.sf(4, D),
    }


def make_problem(structure, rng):
    g, mean, cov = gaussian(structure, rng, D, (3,))
    x = rng.standard_normal((3, D))
    return (g, x, MASKS), map_and_stack(compute_expected, mean, cov, x, MASKS)


@each_structure
@pytest.mark.sweep
def test_values(structure, dtype, rng):
    args, expected = make_problem(structure, rng)
    actual = jax.jit(run_all_operations)(*args)
    assert_close(actual, expected)
    assert {leaf.dtype for leaf in jax.tree.leaves(actual)} == {dtype}


@each_structure
@pytest.mark.sweep
def test_under_vmap_and_scan(structure, rng):
    """The scan runs over two copies of the batch, and the vmap over the batch."""
    args, expected = make_problem(structure, rng)
    duplicated = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), args)
    actual = jax.lax.scan(lambda _, operands: (None, jax.vmap(run_core_operations)(*operands)), None, duplicated)[1]
    assert_close(jax.tree.map(lambda leaf: leaf[1], actual), {name: expected[name] for name in actual})


@each_structure
@pytest.mark.slow
def test_derivatives_to_second_order(structure, x64, rng):
    g, *_ = gaussian(structure, rng, D)

    def compute_loss(g, x):
        return sum(jnp.sum(jnp.sin(leaf)) for leaf in jax.tree.leaves(run_core_operations(g, x, MASKS[0])))

    point, unravel = jax.flatten_util.ravel_pytree((g, jnp.asarray(ROWS[0])))
    value_and_gradient = jax.jit(jax.value_and_grad(lambda vector: compute_loss(*unravel(vector))))
    # Forward mode over the gradient checks the first derivative and the second in one program.
    check_grads(value_and_gradient, (point,), order=1, modes=["fwd"], eps=1e-6, atol=1e-5, rtol=1e-5)
    step = 1e-6 * rng.standard_normal(point.shape)
    change = value_and_gradient(point + step)[0] - value_and_gradient(point - step)[0]
    assert_close(value_and_gradient(point)[1] @ step, change / 2, 1e-6)


@each_structure
@pytest.mark.sweep
def test_constructor_derivatives(structure, x64, rng):
    covariance_class, arguments, _ = STRUCTURES[structure]
    first, *others = arguments(rng, 3, ())

    @jax.jit
    def log_prob(first):
        first = (first + first.mT) / 2 if first.shape[-2:] == (3, 3) else first
        return gj.Gaussian(np.zeros(3), covariance_class(first, *others)).log_prob(ROWS[0, :3])

    check_grads(log_prob, (jnp.asarray(first),), order=1, modes=["rev"], eps=1e-5)


@each_structure
@pytest.mark.sweep
def test_vmap_output_with_a_shared_covariance(structure, rng):
    cov, matrix = make_covariance_and_matrix(structure, rng, D)
    means = rng.standard_normal((3, 3, D))
    g = jax.vmap(lambda mean: gj.Gaussian(mean, cov))(means)
    assert g.batch_shape == (3, 3) and g.cov.batch_shape == (3, 1)
    assert_close(g.log_prob(ROWS[0]), stats.multivariate_normal.logpdf(means, ROWS[0], matrix))


@each_structure
@pytest.mark.sweep
def test_samples(structure, rng):
    g, mean, cov = gaussian(structure, rng, D, (2,))
    samples = np.asarray(g.sample(KEY, (40_000,)))
    assert samples.shape == (40_000, 2, D)
    assert_close(samples.mean(0), mean, 0.03)
    joint_cov = np.cov(samples.reshape(-1, 2 * D).T)
    assert_close(joint_cov, np.block([[cov[0], 0 * cov[0]], [0 * cov[0], cov[1]]]), 0.03)


@each_structure
def test_result_structures(structure, rng):
    g, *_ = gaussian(structure, rng, D)
    covariance_class = type(g.cov)

    def get_result_structure(operation):
        return type(jax.eval_shape(operation, g).cov)

    masked = {gj.Diagonal: gj.Diagonal, gj.Isotropic: gj.Diagonal, gj.LowRank: gj.LowRank}.get(
        covariance_class, gj.Semidefinite
    )
    closed = (
        covariance_class
        if covariance_class in (gj.Diagonal, gj.Isotropic, gj.LowRank, gj.Precision, gj.Semidefinite)
        else gj.Dense
    )
    assert (
        get_result_structure(lambda g: g.marginal(GIVEN))
        is get_result_structure(lambda g: g.condition(GIVEN, ROWS[0, :2]))
        is closed
    )
    assert get_result_structure(lambda g: g.condition_masked(ROWS[0], MASKS[0])) is (
        covariance_class if covariance_class is gj.BlockDiagonal else masked
    )
    assert get_result_structure(lambda g: g.affine(AFFINE_MATRIX[:2])) is (
        covariance_class if covariance_class is gj.Semidefinite else gj.Dense
    )
    assert get_result_structure(lambda g: g.affine(AFFINE_MATRIX)) is gj.Semidefinite


@pytest.mark.parametrize("structure", ["Dense", "Diagonal", "LowRank"])
@pytest.mark.slow
def test_density_after_masked_conditioning(structure, rng):
    g, mean, cov = gaussian(structure, rng, D)
    x, mask = ROWS[0], np.array([False, True, False, True])
    given = g.condition_masked(x, mask)
    expected = reference.log_prob(mean, cov, x) - reference.log_prob(mean, cov, x, mask)
    assert_close((given.log_prob(x), given.log_prob(x, ~mask)), (expected, expected))
    assert given.log_prob(x + mask) == -np.inf
    assert np.isfinite(given.log_prob(given.sample(KEY, (1,))[0]))


@each_structure
@pytest.mark.sweep
def test_one_dimension_and_an_empty_batch(structure, rng):
    g, mean, cov = gaussian(structure, rng, 1)
    assert_close(g.log_prob([0.5]), stats.norm.logpdf(0.5, mean[0], np.sqrt(cov[0, 0])))
    empty = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((0, *leaf.shape), leaf.dtype), gaussian(structure, rng, D)[0]
    )
    results = jax.eval_shape(run_core_operations, empty, np.zeros((0, D)), MASKS[:0])
    assert all(leaf.shape[0] == 0 for leaf in jax.tree.leaves(results))


def test_constructor_arguments_are_attributes(rng):
    for covariance_class, arguments, _ in STRUCTURES.values():
        args = arguments(rng, D, ())
        names = (
            ["log_scales", "dim"]
            if covariance_class is Equicorrelated
            else list(inspect.signature(covariance_class).parameters)
        )
        values = [getattr(covariance_class(*args), name) for name in names[: len(args)]]
        assert_close(tuple(getattr(value, "matrix", value) for value in values), args)


def test_parameter_counts(rng):
    expected = {"Dense": 27, "Diagonal": 12, "Isotropic": 7, "LowRank": 23, "Precision": 27, "Semidefinite": 27}
    expected |= {"Kronecker": 14, "Kronecker with noise": 15, "BlockDiagonal": 15}
    assert {name: gaussian(name, rng, 6, (2,))[0].num_parameters for name in expected} == expected
    with pytest.raises(NotImplementedError, match="Equicorrelated does not define num_parameters"):
        gj.aic(gaussian("Equicorrelated", rng, D)[0], ROWS)


@each_structure
@pytest.mark.sweep
def test_rescaling_and_local_coordinates(structure, rng):
    """Conditioning a Student t rescales its covariance, and `parameterize` retracts it."""
    cov, matrix = make_covariance_and_matrix(structure, rng, D)
    other, other_matrix = make_covariance_and_matrix(structure, rng, D)

    @jax.jit
    def compute(cov, other):
        p = gj.parameterize(cov)
        return rescale(cov, jnp.float32(2)).matrix, p(p.inverse(other)).matrix

    with jax.numpy_rank_promotion("allow"):
        assert_close(compute(cov, other), (4 * matrix, other_matrix))
