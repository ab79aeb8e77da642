"""Hide a fifth of the wine data, fit through the gaps, and fill them in with error bars."""

import numpy as np
from sklearn.datasets import load_wine

import gaussjax as gj


def main():
    x = load_wine().data
    seen = np.random.default_rng(0).random(x.shape) > 0.2
    gappy = np.where(seen, x, np.nan)

    g = gj.fit_missing(gappy).model
    filled = g.condition_masked(gappy, seen)

    error, plain = (np.sqrt(np.mean(((guess - x) / x.std(0))[~seen] ** 2)) for guess in (filled.mean, g.mean))
    coverage = float(np.mean((np.abs(filled.mean - x) < 1.96 * filled.stddev)[~seen]))
    print(f"error {error:.2f} standard deviations, against {plain:.2f} for the column means")
    print(f"the 95% intervals hold {coverage:.0%} of the hidden values")
    return error, plain, coverage


if __name__ == "__main__":
    main()
