"""Fitting a mixture of Gaussians."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax import linalg
from gaussjax.core import varying
from gaussjax.core.annotations import Key, MaskLike, RowsLike, ScalarLike, WeightsLike
from gaussjax.core.shapes import Rows, Scalar, check_count, check_dense_size
from gaussjax.covariance import Covariance, Dense, LowRank, factor_scatter, is_diagonal
from gaussjax.covariance.floors import compute_floor_penalty
from gaussjax.covariance.loadings import compute_noise_floor, initialize_loadings, rotate_to_canonical, update_loadings
from gaussjax.covariance.scatter import check_structure
from gaussjax.distributions import Gaussian, Mixture
from gaussjax.distributions.base import check_type
from gaussjax.distributions.mixture import compute_logits
from gaussjax.estimation.dataset import Dataset, check_rank
from gaussjax.estimation.em import Estimate, run_em
from gaussjax.estimation.expectation import run_e_step, shift_mean
from gaussjax.estimation.implicit import solve_em_implicitly
from gaussjax.estimation.loop import Fit, Stopping, iterative
from gaussjax.estimation.seeding import seed_mixture, separate_duplicates

_RELATIVE_FLOOR = 1e-6  # of each column's robust variance
_REFINEMENTS = (2, 1, 4, 0)  # k-means steps, in turn; the same for all would send them to one optimum


@iterative
def fit_mixture(
    key: Key,
    x: RowsLike,
    num_components: int,
    structure: type[Covariance] = Dense,
    *,
    rank: int | None = None,
    tied: bool = False,
    init: Mixture | None = None,
    num_starts: int = 30,
    mask: MaskLike | None = None,
    weights: WeightsLike | None = None,
    max_steps: int = 1000,
    tol: ScalarLike | None = None,
    progress: bool = False,
) -> Fit:
    """The most likely `Mixture` that accelerated EM finds from several starts.

    No component's variance, in any direction, goes below 1e-6 of a robust estimate of the data's, which neither
    outliers nor the distance between clusters raise; `LowRank` noise has the floor of `fit_factor_analysis`.
    Starts are ranked by their likelihood with each floored variance replaced by the pooled within-component one.

    Args:
        key: For the k-means++ seeds.
        x: Rows `(..., n, d)`.
        num_components: k, at most n.
        structure: `Dense`, `Diagonal`, `Isotropic`, `Precision` or `LowRank`.
        rank: The number of factors of `LowRank` components: a mixture of factor analysers.
        tied: Share one covariance among the components.
        init: A mixture to start from, in place of the seeds. Identical components are first moved apart.
        num_starts: How many sets of seeds to try. A start that falls far behind is dropped early.
        mask: True where a value was observed.
        weights: `(..., n)`, how many times each row counts.
        max_steps: The most passes over the data, for each start.
        tol: As in `fit_missing`. With 0, every step runs and is a step of plain EM.
        progress: Show a progress bar.

    Returns:
        A `Fit` of a `Mixture`, differentiable in `x` and `weights`.

    Raises:
        ValueError: If there are more components than rows, a column is constant, or `init` has other sizes.

    Examples:
        >>> x = np.array([[0.0], [1.0], [2.0], [20.0], [21.0], [22.0]])
        >>> fit = gj.fit_mixture(jax.random.key(0), x, 2, gj.Diagonal)
        >>> print(np.sort(fit.model.components.mean[:, 0]).round(2))
        [ 1. 21.]
    """
    structure = LowRank if rank is not None and structure is Dense else structure
    if structure is not LowRank:
        check_structure(structure, "from_floored_scatter")
    if (structure is LowRank) != (rank is not None):
        raise ValueError("A rank goes with structure=gj.LowRank, and LowRank needs one: give both or neither.")
    batch = Dataset.from_rows(x, mask, weights, structure, "x", robust=True)
    _check_sizes(x, num_components, num_starts, structure, rank, init)
    stopping = Stopping.from_options(max_steps, tol, progress, x.dtype)

    def search(data: Dataset, init: Mixture | None) -> Fit:
        family = _Family(data, structure, rank, tied)

        def run(start: Mixture, get_pruning_target: Any = None) -> Fit:
            return run_em(family.em_step, family.project(start), stopping, ~stopping.runs_all_steps, get_pruning_target)

        def run_from_seeds(records: _Records, index: Array) -> tuple[_Records, tuple[Fit, Scalar, Array]]:
            refinements = jnp.array(_REFINEMENTS)[index % len(_REFINEMENTS)]
            # Robust scales keep an outlier from hiding its column; plain ones keep heavy tails from dominating.
            variances = jnp.where(index // len(_REFINEMENTS) % 2 == 0, data.robust_variances, data.variances)
            start = seed_mixture(jax.random.fold_in(key, index), data, num_components, refinements, variances)

            def compute_target(model: Mixture, at_floor: Array) -> Scalar:
                penalty, all_floored = family.compute_penalty(model, at_floor)
                return jnp.where(records.all_floored & all_floored, records.log_likelihood, records.score + penalty)

            fit = run(start, compute_target)
            penalty, all_floored = family.compute_penalty(fit.model, fit.at_floor)
            score = fit.log_likelihood - penalty
            records = _Records(
                jnp.fmax(records.score, score),
                jnp.where(score > records.score, all_floored, records.all_floored),
                jnp.fmax(records.log_likelihood, jnp.where(all_floored, fit.log_likelihood, -jnp.inf)),
            )
            return records, (fit, score, all_floored)

        if init is None:
            lowest = jnp.full((), -jnp.inf, x.dtype)
            records = _Records(lowest, jnp.asarray(False), lowest)
            records, (fits, scores, all_floored) = varying.scan(run_from_seeds, records, jnp.arange(num_starts))
            # If the best start floors every component, as on sparse data, the floor is part of the model.
            scores = jnp.where(records.all_floored, jnp.where(all_floored, fits.log_likelihood, -jnp.inf), scores)
            return _select_best(fits, scores, data.weights.sum())
        start = family.project(Mixture.from_leaves(init.logits, shift_mean(init.components, -data.center)))
        return run(separate_duplicates(key, start, lambda model: family.em_step(model)[1].model))

    def run_em_step(model: Mixture, data: Dataset) -> tuple[Scalar, Estimate]:
        return _Family(data, structure, rank, tied).em_step(model)

    def fit_one(data: Dataset, init: Mixture | None) -> Fit:
        fit = solve_em_implicitly(lambda data: search(data, lax.stop_gradient(init)), run_em_step, data, stopping)
        fitted = fit.model.components
        components = Gaussian.from_leaves(
            fitted.mean + data.center, fitted.cov if rank is None else rotate_to_canonical(fitted.cov)
        )
        return fit.finalize(Mixture.from_leaves(fit.model.logits, components), data.is_valid)

    return batch.fit_each(fit_one, init=(init, 0))


class _Records(NamedTuple):
    """The best results of the starts so far."""

    score: Scalar  # the log-likelihood less the floor penalty
    all_floored: Array  # whether the start with that score has every component on the floor
    log_likelihood: Scalar  # among the starts that have every component on the floor


class _Family(NamedTuple):
    """The mixtures to search among, and the M-step for them."""

    data: Dataset
    structure: type[Covariance]
    rank: int | None
    tied: bool

    def em_step(self, model: Mixture) -> tuple[Scalar, Estimate]:
        log_likelihood, counts, means, scatters = run_e_step(model, self.data, not is_diagonal(self.structure))
        fractions = counts / counts.sum()
        if self.tied:
            scatters = jnp.sum(fractions * scatters.T, -1).T[None]
        cov: Any = model.components.cov
        floor = self.compute_floor(means, scatters if is_diagonal(self.structure) else linalg.diagonal(scatters))
        if self.rank is None:
            cov, at_floor = self.structure.from_floored_scatter(scatters, floor)  # type: ignore[attr-defined]
        else:
            root = factor_scatter(scatters)
            cov, at_floor = update_loadings(
                cov if self._contains(model) else initialize_loadings(root, self.rank, floor), root, floor
            )
        return log_likelihood, Estimate(
            Mixture.from_leaves(compute_logits(fractions), Gaussian.from_leaves(means, cov)), at_floor.any()
        )

    def compute_floor(self, means: Array, variances: Array) -> Array:
        """The floor for components with these `means` and `variances`: above the rounding error of both."""
        eps, robust = jnp.finfo(means.dtype).eps, self.data.robust_variances
        spacing = eps * jnp.maximum(jnp.abs(means), jnp.abs(means + self.data.center))
        if self.rank is None:
            floor = jnp.maximum(_RELATIVE_FLOOR * robust, 8 * eps * variances)
        else:
            floor = compute_noise_floor(jnp.maximum(robust, variances))
        return jnp.maximum(floor, (spacing.min(0) if self.tied else spacing) ** 2)

    def compute_penalty(self, model: Mixture, at_floor: Array) -> tuple[Scalar, Array]:
        """`compute_floor_penalty` for all the rows; 0 and False unless `at_floor`."""

        def compute() -> tuple[Scalar, Array]:
            cov, fractions = model.components.cov, jax.nn.softmax(model.logits)
            floor = self.compute_floor(model.components.mean, cov.diagonal())
            return compute_floor_penalty(cov, fractions, floor, self.data.robust_variances)

        per_row, all_floored = lax.cond(at_floor, compute, lambda: (jnp.zeros_like(model.logits[0]), at_floor))
        return per_row * self.data.weights.sum(), all_floored

    def project(self, model: Mixture) -> Mixture:
        """The model itself if it is of this family; else the member that one step leads to."""
        return model if self._contains(model) else self.em_step(model)[1].model

    def _contains(self, model: Mixture) -> bool:
        cov = model.components.cov
        count = 1 if self.tied else len(model.logits)
        if type(cov) is not self.structure or any(len(leaf) != count for leaf in jax.tree.leaves(cov)):
            return False
        return not isinstance(cov, LowRank) or (cov.factor.shape[-1], cov.noise_scale.shape[-1]) == (
            self.rank,
            cov.dim,
        )


def _select_best(fits: Fit, scores: Array, count: Scalar) -> Fit:
    """The first start that only rounding separates from the best, so that rounding does not reorder the components."""
    score = jnp.nan_to_num(scores, nan=-jnp.inf, neginf=-jnp.inf)
    best = jnp.argmax(score >= score.max() - 16 * jnp.finfo(score.dtype).eps * (count + jnp.abs(score.max())))
    return jax.tree.map(lambda leaf: leaf[best], fits)


def _check_sizes(
    x: Rows,
    num_components: int,
    num_starts: int,
    structure: type[Covariance],
    rank: int | None,
    init: Mixture | None,
) -> None:
    rows, dim = x.shape[-2:]
    check_count(num_components, "num_components")
    check_count(num_starts, "num_starts")
    if num_components > rows:
        raise ValueError(f"num_components is {num_components}, but x has only {rows} rows. Ask for fewer components.")
    if rank is not None:
        check_rank(rank, dim)
    if not is_diagonal(structure):
        check_dense_size(dim)
    if init is not None:
        check_type(init, Mixture, "init")
        if (init.logits.shape[-1], init.dim) != (num_components, dim):
            raise ValueError(f"init must have {num_components} components of dimension {dim}, but is {init}.")
