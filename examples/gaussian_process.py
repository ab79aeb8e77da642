"""Gaussian-process regression as conditioning, with the kernel learnt by optax, on yearly sunspot numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from statsmodels.datasets import sunspots

import gaussjax as gj


def process(log_params, times):
    """The joint law of the noisy readings at some times."""
    amplitude, length, noise = jnp.exp(log_params)
    kernel = amplitude**2 * jnp.exp(-0.5 * ((times[:, None] - times) / length) ** 2)
    return gj.Gaussian(jnp.zeros(len(times)), kernel + noise**2 * jnp.eye(len(times)))


def main():
    years, counts = sunspots.load().data.to_numpy()[-150:].T
    y = (np.sqrt(counts) - np.sqrt(counts).mean()) / np.sqrt(counts).std()
    hidden = np.arange(2, len(y), 4)
    known = np.setdiff1d(np.arange(len(y)), hidden)
    optimizer = optax.adam(0.05)

    def step(_, carry):
        grad = jax.grad(lambda p: -process(p, years[known]).log_prob(y[known]))(carry[0])
        updates, state = optimizer.update(grad, carry[1])
        return optax.apply_updates(carry[0], updates), state

    params, _ = jax.lax.fori_loop(0, 300, step, (jnp.zeros(3), optimizer.init(jnp.zeros(3))))
    print("amplitude {:.2f}, length {:.2f} years, noise {:.2f}".format(*np.exp(params)))

    predicted = process(params, years).condition(known, y[known])
    error = np.sqrt(np.mean((predicted.mean - y[hidden]) ** 2))
    print(f"error on {len(hidden)} hidden years {error:.2f}; predicted {predicted.stddev.mean():.2f}")
    return np.exp(params), predicted, years, y, known, hidden


if __name__ == "__main__":
    main()
