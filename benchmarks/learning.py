"""The cost of a fit's gradient, and variational inference beside NumPyro: python -m benchmarks.learning"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_breast_cancer

import gaussjax as gj
from benchmarks.harness import KEY, TimedFunction, rng, sample_normal


def measure_seconds(function, *args):
    timed = TimedFunction(function, args)
    timed.time(0.3)
    return timed.best_seconds


def report_gradient_costs(n=5000, d=8):
    x = jnp.asarray(
        sample_normal(n, 2) @ sample_normal(2, d) + rng.standard_t(6, (n, d)) + 3 * rng.integers(2, size=(n, 1))
    )
    mask = rng.random((n, d)) > 0.2
    fits = {
        "fit, StudentT": lambda x: gj.fit(gj.StudentT(5, np.zeros(d), np.eye(d)), x),
        "fit_missing": lambda x: gj.fit_missing(x, mask),
        "fit_factor_analysis": lambda x: gj.fit_factor_analysis(x, 2),
        "fit_mixture, one start": lambda x: gj.fit_mixture(KEY, x, 2, num_starts=1),
    }
    print(f"| Fit of {n} x {d} | ms | With its gradient, ms | Ratio |\n|---|--:|--:|--:|")
    for name, fit in fits.items():

        def compute_loss(x, fit=fit):
            return fit(x).model.log_prob(jnp.ones(d))

        assert np.isfinite(jax.jit(jax.grad(compute_loss))(x)).all(), name
        forward, both = measure_seconds(compute_loss, x), measure_seconds(jax.value_and_grad(compute_loss), x)
        print(f"| {name} | {1e3 * forward:.1f} | {1e3 * both:.1f} | {both / forward:.1f} |", flush=True)


def report_variational():
    import numpyro
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    x, y = load_breast_cancer(return_X_y=True)
    signed = jnp.asarray(np.c_[x, np.ones(len(x))] * (2 * y - 1)[:, None])
    prior = gj.Gaussian(np.zeros(31), np.eye(31))

    def log_density(w):
        return jax.nn.log_sigmoid(signed @ w).sum() + prior.log_prob(w)

    def print_row(name, fit):
        function = jax.jit(fit)
        jax.block_until_ready(function(KEY))
        start = time.perf_counter()
        g = jax.block_until_ready(function(KEY))
        seconds, elbo = time.perf_counter() - start, jax.vmap(log_density)(g.sample(KEY, 20_000)).mean() + g.entropy()
        print(f"| {name} | {elbo:.2f} | {seconds:.2f} |", flush=True)

    def model():
        w = numpyro.sample("w", numpyro.distributions.Normal(jnp.zeros(31), validate_args=False).to_event(1))
        numpyro.factor("y", jax.nn.log_sigmoid(signed @ w).sum())

    def fit_with_numpyro(key, steps):
        guide = autoguide.AutoMultivariateNormal(model, init_loc_fn=numpyro.infer.init_to_median, init_scale=1e-3)
        svi = SVI(model, guide, optax.adam(optax.cosine_decay_schedule(3e-3, steps)), Trace_ELBO())
        parameters = svi.run(key, steps, progress_bar=False).params
        return gj.Gaussian(parameters["auto_loc"], gj.Dense.from_cholesky(parameters["auto_scale_tril"]))

    print("\n| Logistic regression on raw breast-cancer data | ELBO | s |\n|---|--:|--:|")
    print_row("fit_variational", lambda key: gj.fit_variational(key, log_density, prior).model)
    print_row("laplace", lambda key: gj.laplace(log_density, prior.mean))
    for steps in (20_000, 200_000):
        print_row(f"NumPyro, {steps} Adam steps", lambda key, steps=steps: fit_with_numpyro(key, steps))


if __name__ == "__main__":
    report_gradient_costs()
    report_variational()
