import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx, serialization

import gaussjax as gj
from tests.fixtures.version_1 import build_models
from tests.helpers import ROOT, assert_close


def build_head(mean):
    return gj.parameterize(gj.Gaussian(jnp.full(1, mean), [[4.0]]))


class LinenNetwork(nn.Module):
    head: gj.Parameterization
    prior: gj.Gaussian

    @nn.compact
    def __call__(self):
        return self.head(self.param("vector", nn.initializers.zeros, (self.head.size,))).mean + self.prior.mean


class NnxNetwork(nnx.Module):
    def __init__(self, head, value=0.0):
        self.head = head
        self.vector = nnx.Param(jnp.full(2, value))

    def __call__(self):
        return self.head(self.vector[...]).mean


def test_serialization_round_trip():
    saved, skeleton = (build_models(value) | {"head": build_head(value)} for value in (3.0, 1.0))
    restored = serialization.from_bytes(skeleton, serialization.to_bytes(saved))
    jax.tree.map(np.testing.assert_array_equal, restored, saved)
    with pytest.raises(ValueError, match="Diagonal has the fields"):
        serialization.from_bytes(skeleton["Diagonal"], serialization.to_bytes(saved["Dense"]))


@pytest.mark.parametrize("transform", [lambda cls: cls, nn.jit, nn.remat], ids=["plain", "jit", "remat"])
def test_linen_attribute(transform):
    module_type = transform(LinenNetwork)

    def predict(mean):
        network = module_type(build_head(mean), gj.Gaussian(jnp.full(1, mean), gj.Isotropic(1.0, 1)))
        hash(network)
        return network.apply({"params": {"vector": jnp.zeros(2)}})

    assert_close((predict(100.0), predict(7.0), jax.jit(predict)(3.0)), ([200], [14], [6]))


def test_nnx_state_holds_the_template():
    restored = nnx.merge(nnx.graphdef(NnxNetwork(build_head(0.0))), nnx.state(NnxNetwork(build_head(100.0))))
    optimizer = nnx.Optimizer(restored, optax.sgd(1.0), wrt=nnx.Param)

    @nnx.jit
    def train_step(network, optimizer):
        optimizer.update(network, nnx.grad(lambda network: network().sum())(network))

    train_step(restored, optimizer)
    assert_close((restored.head.template.mean, restored()), ([100], [96]))


def test_nnx_update_replaces_a_variable():
    saved, restored = (NnxNetwork(nnx.Variable(build_head(mean))) for mean in (100.0, 0.0))
    nnx.update(restored, nnx.state(saved))
    assert restored.head.get_value() == build_head(100.0)


def test_nnx_version_1_state_migrates():
    def load(network):
        state = nnx.state(network)
        assert list(state) == ["vector"]
        nnx.replace_by_pure_dict(state, {"vector": jnp.ones(2)})
        nnx.update(network, state)
        return network

    assert_close(gj.interop.load_version_1(load, NnxNetwork(build_head(100.0)))(), [102])


def test_registration_is_deferred_until_flax_is_imported():
    code = """
import sys, gaussjax as gj
assert "flax" not in sys.modules
from flax import nnx, serialization
assert serialization.is_serializable(gj.Gaussian) and nnx.is_data(object.__new__(gj.Parameterization))
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
