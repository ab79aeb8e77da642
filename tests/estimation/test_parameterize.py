import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gaussjax as gj
from tests.helpers import STRUCTURES, assert_close, gaussian, make_covariance_and_matrix, moments

TEMPLATES = {name: lambda rng, name=name: gaussian(name, rng, 3)[0] for name in STRUCTURES} | {
    "covariance": lambda rng: make_covariance_and_matrix("Dense", rng, 3, (2,))[0],
    "tied": lambda rng: gj.Mixture([1, 2], gj.Gaussian(np.eye(2), np.eye(2))),
    "StudentT": lambda rng: gj.StudentT(4, [0, 0], np.eye(2)),
    "prior": lambda rng: gj.NormalInverseWishart([0, 0], 1, 4, np.eye(2)),
    "sensor": lambda rng: gj.LinearGaussian([[1, 2]], None, [[3]]),
}


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.sweep
def test_round_trip(name, rng):
    template = TEMPLATES[name](rng)
    p = gj.parameterize(template)
    vectors = rng.standard_normal((4, p.size)) / 2
    models, recovered = jax.jit(lambda v: (p(v), p.inverse(p(v))))(vectors)
    assert models.batch_shape == (4, *template.batch_shape)
    assert_close(recovered, vectors)


def test_tangent_coordinates_are_in_standard_deviations(rng):
    g, mean, cov = gaussian("Dense", rng, 2)
    p, lower = gj.parameterize(g), np.linalg.cholesky(cov)
    factor = lower @ [[np.exp(0.3), 0], [0.5, np.exp(0.4)]]
    assert p.size == 5
    assert_close(
        moments(p([[0] * 5, [0.1, 0.2, 0.3, 0.4, 0.5]])), ([mean, mean + lower @ [0.1, 0.2]], [cov, factor @ factor.T])
    )


def build_head(mean=100.0, variance=4.0):
    return gj.parameterize(gj.Gaussian([mean], [[variance]]))


def test_equality_and_hash_follow_the_values():
    head = build_head()
    assert pickle.loads(pickle.dumps(head)) == head == build_head() != build_head(mean=0.0)
    assert hash(head) == hash(build_head())


def test_checkpoint_holds_the_template(tmp_path):
    eqx.tree_serialise_leaves(tmp_path / "head.eqx", build_head())
    restored = eqx.tree_deserialise_leaves(tmp_path / "head.eqx", build_head(0.0, 1.0))
    assert_close(moments(restored(np.zeros(2))), ([100], [[4]]))


def test_can_be_returned_from_jit_and_vmap():
    def build(mean):
        return gj.parameterize(gj.Gaussian(mean, [[4.0]]))

    means = jnp.array([[100.0], [7.0]])
    assert_close(eqx.filter_jit(build)(means[0])(np.zeros(2)).mean, [100])
    heads = jax.vmap(build)(means)
    assert_close((heads.template.mean, jax.vmap(lambda head: head(jnp.zeros(2)).mean)(heads)), (means, means))


@pytest.mark.parametrize("optimizer", [optax.adam(0.1), optax.adamw(0.1, weight_decay=0.1)], ids=["adam", "adamw"])
def test_training_leaves_the_template_unchanged(optimizer):
    def update(_, carry):
        parameters, state = carry
        gradient = jax.grad(lambda p: -p[0](p[1]).log_prob(jnp.array([103.0])))(parameters)
        with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an integer power
            updates, state = optimizer.update(gradient, state, parameters)
        return optax.apply_updates(parameters, updates), state

    parameters = build_head(), jnp.zeros(2)
    (head, vector), _ = jax.lax.fori_loop(0, 200, update, (parameters, optimizer.init(parameters)))
    assert np.all(vector != 0)
    assert_close(moments(head.template), ([100], [[4]]))
