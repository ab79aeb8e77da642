"""Fit a local level model to the Nile's annual flow, then smooth and forecast it."""

import jax.numpy as jnp
import numpy as np

import gaussjax as gj


def build_local_level(log_variances):
    """A level that drifts, and a noisy reading of it. The prior is so wide that it has no effect."""
    emission, transition = (gj.LinearGaussian([[1.0]], None, gj.Isotropic(v, 1)) for v in jnp.exp(log_variances))
    return gj.StateSpaceModel(gj.Gaussian([1000.0], [[1e12]]), transition, emission)


def fit_local_level(y):
    """The most likely noise and level variances, and their model. NaN is a missing year."""
    log_variances, fit = gj.fit_state_space(build_local_level, np.zeros(2), y, mask=~np.isnan(y))
    return np.exp(log_variances), fit.model


def main():
    from statsmodels.datasets import nile

    y = nile.load().data[["volume"]].to_numpy()
    (noise, level), model = fit_local_level(y)
    print(f"noise variance {noise:.0f}, level variance {level:.0f} (Durbin and Koopman: 15099 and 1469)")
    levels, forecast = model.smooth(y), model.forecast(y, 10)
    for year in (1871, 1897, 1900, 1970):
        print(f"level in {year}: {levels.mean[year - 1871, 0]:.0f} ± {levels.stddev[year - 1871, 0]:.0f}")
    print(f"flow in 1980: {forecast.mean[-1, 0]:.0f} ± {forecast.stddev[-1, 0]:.0f}")
    return noise, level


if __name__ == "__main__":
    main()
