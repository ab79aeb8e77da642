import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import special, stats

import gaussjax as gj
from tests import reference
from tests.helpers import KEY, assert_close, covariance, each_structure, gaussian, map_and_stack, moments

WEIGHTS = np.array([0.2, 0.5, 0.3])
MASK = np.array([True, False, True])


def compute_mixture_moments(weights, means, covs):
    deviations = means - weights @ means
    return weights @ means, np.einsum("k,kij->ij", weights, covs + deviations[:, None] * deviations[..., None])


@each_structure
@pytest.mark.sweep
def test_against_its_components(structure, rng):
    components, means, covs = gaussian(structure, rng, 3, (3,))
    x = rng.standard_normal(3)

    @jax.jit
    def compute_results(mix):
        given = mix.condition([0, 2], x[MASK])
        return (
            mix.log_prob(x),
            mix.responsibilities(x, MASK),
            moments(mix.collapse()),
            moments(given),
            mix.impute(x, MASK),
        )

    log_probs, masked_log_probs = (
        map_and_stack(lambda m, c, mask=mask: reference.log_prob(m, c, x, mask), means, covs) for mask in (None, MASK)
    )
    responsibilities = special.softmax(np.log(WEIGHTS) + masked_log_probs)
    given = compute_mixture_moments(
        responsibilities, *map_and_stack(lambda m, c: reference.condition(m, c, [0, 2], x[MASK]), means, covs)
    )
    expected = (
        special.logsumexp(log_probs, b=WEIGHTS),
        responsibilities,
        compute_mixture_moments(WEIGHTS, means, covs),
        given,
        np.where(MASK, x, given[0]),
    )
    assert_close(compute_results(gj.Mixture(WEIGHTS, components)), expected)


@pytest.mark.slow
def test_a_batch_of_tied_mixtures(rng):
    means, weights = 2 * rng.standard_normal((2, 3, 2)), np.array([WEIGHTS, [1, 0, 0]])
    cov = np.array([[1, 0.3], [0.3, 0.5]])
    mix = gj.Mixture(10 * weights, gj.Gaussian(means, cov))
    assert mix.batch_shape == (2,) and mix[1].components.cov.lower.shape == (1, 2, 2)
    mean, mixture_cov = map_and_stack(lambda w, m: compute_mixture_moments(w, m, cov), weights, means)
    assert_close(
        (mix.weights, *moments(mix), mix.variance), (weights, mean, mixture_cov, np.diagonal(mixture_cov, 0, 1, 2))
    )
    assert_close(
        moments(mix.affine([[1, -1]], [2])),
        ((mean @ [1, -1] + 2)[:, None], (mixture_cov @ [1, -1] @ [1, -1])[:, None, None]),
    )
    samples = np.asarray(mix.sample(KEY, (50_000,)))
    assert_close((samples.mean(0), np.cov(samples[:, 0].T)), (mean, mixture_cov[0]), 0.03)
    assert_close(mix.marginal([1]).cdf([0.5]), np.sum(weights * stats.norm.cdf(0.5, means[..., 1], 0.5**0.5), -1))
    assert_close(mix.condition_masked([1, np.nan], [True, False]).mean, mix.impute([1, np.nan]))
    assert_close(jax.vmap(lambda m: m.log_prob([0, 1]))(mix.broadcast_to((2,))), mix.log_prob([0, 1]))


def test_sample_frequencies_match_the_weights():
    weights = np.array([0, 0.3, 0, 0.01, 0.69, 0])
    samples = gj.Mixture(weights, gj.Gaussian(np.arange(6)[:, None], gj.Diagonal([0]))).sample(KEY, (100_000,))
    counts = np.bincount(samples[:, 0].astype(int), minlength=6)
    assert not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], 100_000 * weights[weights > 0]).pvalue > 0.01


def test_tail_weights_stay_in_log_space():
    mix = gj.Mixture([1, 1], gj.Gaussian([[0, 0], [1, 5]], np.eye(2)))
    assert_close(mix.condition([0], [300]).log_prob([0]), stats.norm.logpdf(5))
    assert_close(mix.condition([0], [300]).log_prob([-200]), stats.norm.logpdf(200) - 299.5)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
@pytest.mark.slow
def test_impute_ignores_components_with_zero_responsibility(order, dtype):
    """One component has zero variance in the first coordinate, and one has zero weight."""
    roots = np.array([[[0, 0], [0, 1]], [[1, 0], [0.5, 1]], [[1, 0], [-9, 1]]])[order]
    mix = gj.Mixture(np.array([1, 1, 0])[order], gj.Gaussian(np.zeros(2), gj.Semidefinite.from_root(roots)))
    x, mask = np.array([[2, np.nan], [3000, np.nan]]), np.array([True, False])
    assert_close(mix.impute(x), [[2, 1], [3000, 1500]])
    assert_close(jax.grad(lambda x: mix.impute(x, mask)[1])(x[0]), [0.5, 0])
    with pytest.raises(ValueError, match=r"x\[0\] is off the support"):
        gj.Mixture([1], gj.Gaussian(np.zeros((1, 2)), gj.Semidefinite(np.diag([0, 1])))).impute(x)


@pytest.mark.slow
def test_impute_broadcasts_and_is_differentiable(x64, rng):
    weights, means, covs = rng.uniform(1, 2, (2, 3)), rng.standard_normal((2, 3, 3)), covariance(rng, 3, (3,))
    x, masks = rng.standard_normal(3), np.array([[MASK], [~MASK], [MASK & False]])

    def impute(weights, means, x):
        return gj.Mixture(weights, gj.Gaussian(means, covs)).impute(x, masks)

    expected = gj.Mixture(weights, gj.Gaussian(means, covs)).condition_masked(x, masks).mean
    assert_close(impute(weights, means, x), expected)
    check_grads(jax.jit(impute), (weights, means, x), order=2, modes=["rev"])


def test_log_prob_allocates_no_rows_by_components_by_columns_array(rng):
    components, means, covs = gaussian("Dense", rng, 12, (8,))
    mix, x = gj.Mixture(np.ones(8), components), rng.standard_normal((20_000, 12), np.float32)
    program = jax.jit(gj.Mixture.log_prob).lower(mix, x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 5 * x.nbytes
    assert_close(
        program(mix, x),
        special.logsumexp(map_and_stack(lambda m, c: reference.log_prob(m, c, x), means, covs), 0, 1 / 8),
    )


@pytest.mark.parametrize(
    ("weights", "message"), [([1, -1], "negative"), ([0, 0], "all zero"), ([1, 1, 1], "dimension 2")]
)
def test_invalid_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        gj.Mixture(weights, gj.Gaussian([[0], [1]], [[1]]))


def test_repr_shows_tied_covariance():
    tied, untied = (gj.Mixture([1, 1], gj.Gaussian(np.eye(2), cov)) for cov in (np.eye(2), [np.eye(2)] * 2))
    assert "tied" in repr(tied) and "tied" not in repr(untied)
