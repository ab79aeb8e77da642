"""A variational autoencoder in Equinox, on digits, with a low-rank posterior and a prior that is trained."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import gaussjax as gj

LATENT, RANK = 8, 2


class Autoencoder(eqx.Module):
    encoder: eqx.nn.MLP
    decoder: eqx.nn.MLP
    head: gj.Parameterization
    prior: gj.Gaussian

    def __init__(self, key):
        keys = jax.random.split(key)
        self.head = gj.parameterize(
            gj.Gaussian(jnp.zeros(LATENT), gj.LowRank(jnp.zeros((LATENT, RANK)), jnp.ones(LATENT)))
        )
        self.encoder = eqx.nn.MLP(64, self.head.size, 128, 1, key=keys[0])
        self.decoder = eqx.nn.MLP(LATENT, 64, 128, 1, key=keys[1])
        self.prior = gj.Gaussian(jnp.zeros(LATENT), gj.Diagonal(jnp.ones(LATENT)))

    def elbo(self, images, key):
        posterior = self.head(jax.vmap(self.encoder)(images))
        logits = jax.vmap(self.decoder)(posterior.sample(key))
        reconstruction = -optax.sigmoid_binary_cross_entropy(logits, images).sum(-1)
        return jnp.mean(reconstruction - gj.kl_divergence(posterior, self.prior))


def main(steps=3000):
    images = jnp.asarray(np.random.default_rng(0).permutation(load_digits().data > 7), float)
    train, test = images[:1500], images[1500:]
    model, optimizer = Autoencoder(jax.random.key(0)), optax.adam(2e-3)

    @eqx.filter_jit
    def step(model, state, i):
        rows, noise = jax.random.split(jax.random.key(i))
        grads = eqx.filter_grad(lambda m: -m.elbo(jax.random.choice(rows, train, (64,)), noise))(model)
        updates, state = optimizer.update(grads, state)
        return eqx.apply_updates(model, updates), state

    state = optimizer.init(eqx.filter(model, eqx.is_array))
    for i in range(steps):
        model, state = step(model, state, np.asarray(i))

    elbo, ink = model.elbo(test, jax.random.key(1)), np.clip(train.mean(0), 1e-3, 1 - 1e-3)
    baseline = np.log(np.where(test, ink, 1 - ink)).sum(-1).mean()
    print(f"held-out ELBO {elbo:.1f} nats; independent pixels get {baseline:.1f}")
    return elbo, baseline, model


if __name__ == "__main__":
    main()
