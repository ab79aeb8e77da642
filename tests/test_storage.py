"""Leaf names and meanings are the stored format. A change here needs a migration."""

import pathlib
import pickle

import equinox as eqx
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from scipy import stats

import gaussjax as gj
from tests.fixtures.version_1 import build_models, build_network, evaluate_models
from tests.helpers import assert_close

X, MEAN, EYE = np.array([0.5, 2]), np.array([1.0, -1]), np.eye(2)
LOWER = np.array([[2.0, 0], [1, 3]])
COV = LOWER @ LOWER.T


def compute_log_prob(cov, mean=MEAN):
    return stats.multivariate_normal.logpdf(X, mean, cov)


def make_gaussian_format(cov, leaves, matrix):
    return (
        lambda: gj.Gaussian([0, 0], cov()),
        {".mean": MEAN} | leaves,
        lambda g: g.log_prob(X),
        compute_log_prob(matrix),
    )


# For each type: a skeleton, its stored leaves, a density, and the value that those leaves must give.
FORMATS = {
    "Dense": make_gaussian_format(lambda: EYE, {".cov.lower": LOWER}, COV),
    "Diagonal": make_gaussian_format(lambda: gj.Diagonal([1, 1]), {".cov.scale": [2, 3]}, np.diag([4, 9])),
    "Isotropic": make_gaussian_format(lambda: gj.Isotropic(1, 2), {".cov.scale": 2}, 4 * EYE),
    "LowRank": make_gaussian_format(
        lambda: gj.LowRank(EYE, [1, 1]), {".cov.factor": LOWER, ".cov.noise_scale": [2, 3]}, COV + np.diag([4, 9])
    ),
    "Precision": make_gaussian_format(lambda: gj.Precision(EYE), {".cov.inverse_lower": np.linalg.inv(LOWER)}, COV),
    "Semidefinite": make_gaussian_format(lambda: gj.Semidefinite(EYE), {".cov.root": LOWER.T}, LOWER.T @ LOWER),
    "Kronecker": make_gaussian_format(
        lambda: gj.Kronecker(EYE, [[1]], 1),
        {".cov.left.lower": LOWER, ".cov.right.lower": [[2]], ".cov.noise_scale": 3},
        4 * COV + 9 * EYE,
    ),
    "BlockDiagonal": make_gaussian_format(lambda: gj.BlockDiagonal([EYE]), {".cov.blocks.lower": [LOWER]}, COV),
    "LinearGaussian": (
        lambda: gj.LinearGaussian(EYE, None, EYE),
        {".matrix": LOWER, ".offset": MEAN, ".noise.lower": LOWER},
        lambda f: f([1, 1]).log_prob(X),
        compute_log_prob(COV, MEAN + [2, 4]),
    ),
    "StateSpaceModel": (
        lambda: gj.StateSpaceModel(gj.Gaussian([0, 0], EYE), *[gj.LinearGaussian(EYE, None, EYE)] * 2),
        {".initial.mean": MEAN, ".initial.cov.lower": LOWER}
        | {".transition.matrix": 2 * EYE, ".transition.offset": X, ".transition.noise.lower": EYE}
        | {".emission.matrix": EYE, ".emission.offset": MEAN, ".emission.noise.lower": 3 * EYE},
        lambda model: model.log_likelihood([X, X], np.array([[False], [True]])),
        compute_log_prob(4 * COV + 10 * EYE, 3 * MEAN + X),
    ),
    "Mixture": (
        lambda: gj.Mixture([1, 1], gj.Gaussian(EYE, EYE)),
        {".logits": np.log([1, 3]), ".components.mean": [MEAN, X], ".components.cov.lower": [LOWER]},
        lambda mix: mix.log_prob(X),
        np.log(np.exp(compute_log_prob(COV)) / 4 + 3 * np.exp(compute_log_prob(COV, X)) / 4),
    ),
    "StudentT": (
        lambda: gj.StudentT(1, [0, 0], EYE),
        {".log_dof": np.log(4), ".loc": MEAN, ".scale.lower": LOWER},
        lambda t: t.log_prob(X),
        stats.multivariate_t.logpdf(X, MEAN, COV, 4),
    ),
    "NormalInverseWishart": (
        lambda: gj.NormalInverseWishart([0, 0], 1, 2, EYE),
        {".mean": MEAN, ".log_mean_count": np.log(2), ".log_excess_dof": np.log(4), ".scale.lower": LOWER},
        lambda prior: prior.log_prob(gj.Gaussian(X, EYE)),
        stats.invwishart.logpdf(EYE, 5, COV) + compute_log_prob(EYE / 2),
    ),
    "Moments": (
        lambda: gj.Moments(1, [0, 0], EYE),
        {".count": 9, ".mean": MEAN, ".covariance": COV},
        lambda m: gj.mle(m, ddof=1).log_prob(X),
        compute_log_prob(COV * 9 / 8),
    ),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.sweep
def test_format_and_round_trips(name, tmp_path):
    skeleton, leaves, density, expected = FORMATS[name]
    paths, structure = jax.tree.flatten_with_path(skeleton())
    assert [jax.tree_util.keystr(path) for path, _ in paths] == list(leaves)
    model = structure.unflatten(jax.numpy.asarray(np.array(leaf, float)) for leaf in leaves.values())

    eqx.tree_serialise_leaves(tmp_path / "model.eqx", model)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "orbax", model)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "orbax", skeleton())
    for copy in (
        restored,
        eqx.tree_deserialise_leaves(tmp_path / "model.eqx", skeleton()),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_close(density(copy), expected)


VERSION_1 = pathlib.Path(__file__).parent / "fixtures" / "version_1_data"


def load_fixture(name, library, skeleton):
    if library == "pickle":
        return pickle.loads((VERSION_1 / f"{name}.pickle").read_bytes())
    if library == "equinox":
        return eqx.tree_deserialise_leaves(VERSION_1 / f"{name}.eqx", skeleton)
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(VERSION_1 / f"{name}.orbax", skeleton)


@pytest.mark.parametrize("library", ["pickle", "equinox", "orbax"])
def test_version_1_models_load(library):
    actual = evaluate_models(load_fixture("models", library, build_models(1.0)))
    with np.load(VERSION_1 / "expected.npz") as expected:
        assert_close(actual, {name: expected[name] for name in expected.files if name != "network"})


@pytest.mark.parametrize("library", ["pickle", "equinox", "orbax"])
def test_version_1_network_migrates(library, tmp_path):
    if library == "pickle":
        network = load_fixture("network", library, None)
    else:
        network = gj.interop.load_version_1(lambda tree: load_fixture("network", library, tree), build_network(1.0))
    eqx.tree_serialise_leaves(tmp_path / "version_2.eqx", network)
    network = eqx.tree_deserialise_leaves(tmp_path / "version_2.eqx", build_network(1.0, template_mean=0.0))
    with np.load(VERSION_1 / "expected.npz") as expected:
        assert_close(network.compute_log_density(), expected["network"])


@pytest.mark.parametrize("library", ["equinox", "orbax"])
def test_version_1_network_is_rejected_without_migration(library):
    with pytest.raises((RuntimeError, ValueError)):
        load_fixture("network", library, build_network(1.0))


def test_parameterization_format():
    paths = jax.tree.leaves_with_path(gj.parameterize(gj.Gaussian(MEAN, COV)))
    expected = [".decayed_template.mean", ".decayed_template.cov.lower", ".decay"]
    assert [jax.tree_util.keystr(path) for path, _ in paths] == expected
