"""A Flax network whose output is a full-covariance Gaussian: three blood tests from a patient's other data."""

import flax.linen as nn
import jax
import numpy as np
import optax
from sklearn.datasets import load_diabetes

import gaussjax as gj


class Network(nn.Module):
    head: gj.Parameterization

    @nn.compact
    def __call__(self, x):
        hidden = nn.tanh(nn.Dense(8)(x))
        # A zero output is the template, so training starts from the best constant answer.
        return self.head(nn.Dense(self.head.size, kernel_init=nn.initializers.zeros)(hidden))


@jax.jit
def train_and_predict(x, y, new_x):
    network, optimizer = Network(gj.parameterize(gj.mle(y))), optax.adam(0.02)

    def loss(params):
        return 0.1 * optax.tree.norm(params, squared=True) - network.apply(params, x).log_prob(y).mean()

    def step(_, carry):
        updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    params = network.init(jax.random.key(0), x)
    return network.apply(jax.lax.fori_loop(0, 1000, step, (params, optimizer.init(params)))[0], new_x)


def main():
    table = np.random.default_rng(0).permutation(load_diabetes(scaled=False).data)
    x = ((table - table.mean(0)) / table.std(0))[:, [0, 1, 2, 3, 9]]
    # Concentrations are skewed, so model their logs. The data have the third as a log already.
    y = np.column_stack([np.log(table[:, [4, 6]]), table[:, 8]])

    # Thirteen folds hold out each of the 442 patients once.
    held_out = np.arange(len(x)).reshape(13, -1)
    kept = np.array([np.delete(np.arange(len(x)), fold) for fold in held_out])
    predicted = jax.vmap(train_and_predict)(x[kept], y[kept], x[held_out])

    gain = (predicted.log_prob(y[held_out]) - gj.mle(y[kept])[:, None].log_prob(y[held_out])).mean()
    print(f"held-out log density: {gain:.2f} nats above a constant Gaussian")
    outside = predicted.mass_outside(predicted.mahalanobis(y[held_out]))
    coverage = {mass: float(np.mean(outside > 1 - mass)) for mass in (0.5, 0.8, 0.95)}
    for mass, share in coverage.items():
        print(f"the {mass:.0%} region holds {share:.0%} of the held-out patients")
    return gain, coverage


if __name__ == "__main__":
    main()
