"""Learn a two-dimensional embedding of digits through a mixture fit, so that clustering it recovers the classes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import gaussjax as gj

CLASS_COUNT = 4


def cluster(projection, x, labels):
    """Fit a mixture to the embedded rows. The labels only give its start, which fixes the components' order."""
    z = x @ projection
    classes = gj.mle(z, gj.Diagonal, weights=jax.nn.one_hot(labels, CLASS_COUNT).T)
    init = gj.Mixture(jnp.ones(CLASS_COUNT), classes)
    return gj.fit_mixture(jax.random.key(0), z, CLASS_COUNT, tied=True, init=init)


def compute_loss(projection, x, labels):
    """The cross-entropy of the fitted mixture's responsibilities. Its gradient passes through the fit."""
    responsibilities = cluster(projection, x, labels).model.responsibilities(x @ projection)
    return -jnp.log(responsibilities[jnp.arange(len(x)), labels] + 1e-6).mean()


def main(steps=150):
    x, labels = load_digits(n_class=CLASS_COUNT, return_X_y=True)
    x = jnp.asarray(x - x.mean(0)) / 16
    train, test = slice(0, None, 2), slice(1, None, 2)
    projection, optimizer = gj.mle(x[train], gj.Semidefinite).principal_axes()[1][:, :2], optax.adam(0.01)

    @jax.jit
    def update(projection, state):
        updates, state = optimizer.update(jax.grad(compute_loss)(projection, x[train], labels[train]), state)
        return optax.apply_updates(projection, updates), state

    def compute_accuracy(projection):
        mixture = cluster(projection, x[train], labels[train]).model
        return float(np.mean(mixture.responsibilities(x[test] @ projection).argmax(-1) == labels[test]))

    before, state = compute_accuracy(projection), optimizer.init(projection)
    for _ in range(steps):
        projection, state = update(projection, state)
    after = compute_accuracy(projection)
    print(f"Held-out accuracy of the clusters: {before:.0%} on the principal axes, {after:.0%} on the learned ones")
    return before, after


if __name__ == "__main__":
    main()
