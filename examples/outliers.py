"""Find the wines that are not of the first cultivar, when they are a fifth of the sample and unlabelled."""

import jax
import numpy as np
from sklearn.datasets import load_wine

import gaussjax as gj


def main():
    x, cultivar = load_wine(return_X_y=True)
    x = x[:, [0, 6, 10, 11]]  # alcohol, flavanoids, hue and absorbance
    inliers, outliers = x[cultivar == 0], x[cultivar == 2][:15]
    rows = np.concatenate([inliers, outliers])

    # The outliers pull the maximum-likelihood estimate towards themselves, and so hide each other.
    rates = {}
    for name, g in {"mle": gj.mle(rows), "mcd": gj.mcd(jax.random.key(0), rows)}.items():
        limit = g.radius_containing(0.999)
        rates[name] = [float(np.mean(g.mahalanobis(group) > limit)) for group in (outliers, inliers)]
        print(f"{name} flags {rates[name][0]:.0%} of the other wines and {rates[name][1]:.0%} of the first cultivar")
    return rates


if __name__ == "__main__":
    main()
