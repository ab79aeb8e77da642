"""Fit the wine data by optax, predict some columns from the others, and condition a large batch."""

import time

import jax
import numpy as np
from sklearn.datasets import load_wine

import gaussjax as gj


def main(batch=100_000):
    wine = load_wine()
    x, names, d = wine.data, wine.feature_names, wine.data.shape[1]

    fit = gj.fit(gj.Gaussian(np.zeros(d), np.eye(d)), x)
    distance = gj.kl_divergence(fit.model, gj.mle(x))
    print(f"{fit}\nKL divergence from the closed form: {distance:.1e} nats\n")

    hidden = [0, 6, 12]
    given = [i for i in range(d) if i not in hidden]
    rest = fit.model.condition(given, x[0, given])
    print("The first wine, predicted from its other ten columns:")
    for i, mean, stddev in zip(hidden, rest.mean, rest.stddev, strict=True):
        print(f"  {names[i]:12}{mean:8.2f} ± {stddev:<7.2f} measured {x[0, i]:.2f}")

    # What the data leave uncertain about four columns, as many different Gaussians.
    prior = gj.NormalInverseWishart(x[:, :4].mean(0), 0.01, 6.0, np.diag(x[:, :4].var(0)))
    many = prior.posterior(x[:, :4]).sample(jax.random.key(0), (batch,))
    condition, values = jax.jit(lambda g, v: g.condition([0, 1], v)), jax.numpy.asarray(x[0, :2])
    jax.block_until_ready(condition(many, values))
    start = time.perf_counter()
    jax.block_until_ready(condition(many, values))
    rate = batch / (time.perf_counter() - start)
    print(f"\nConditioned {batch:,} different 4-dimensional Gaussians in one call: {rate:,.0f} a second")
    return distance


if __name__ == "__main__":
    main()
