"""First calls on the wine data, each in a new process with no compilation cache: python -m benchmarks.cold_start"""

import subprocess
import sys
import time
import warnings

import jax
import numpy as np
from sklearn.datasets import load_wine

import gaussjax as gj

KEY = np.zeros(2, np.uint32)


def make_mask(x):
    return np.random.default_rng(0).random(x.shape) > 0.1


def cross_validate(x):
    folds = np.arange(len(x)) % 5
    return [
        gj.fit_mixture(KEY, x[folds != fold], k).model.log_likelihood(x[folds == fold])
        for k in (2, 3)
        for fold in range(5)
    ]


CASES = {
    "mle": gj.mle,
    "fit": lambda x: gj.fit(gj.Gaussian(np.zeros(13), np.eye(13)), x),
    "fit_missing": lambda x: gj.fit_missing(x, make_mask(x)),
    "fit_factor_analysis": lambda x: gj.fit_factor_analysis(x, 3),
    "fit_mixture": lambda x: gj.fit_mixture(KEY, x, 3),
    "fit_mixture, 10% missing": lambda x: gj.fit_mixture(KEY, x, 3, mask=make_mask(x)),
    "five folds, k = 2 and 3": cross_validate,
}


def measure_seconds(function, x):
    start = time.perf_counter()
    jax.block_until_ready(function(x))
    return time.perf_counter() - start


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print("| Operation | First call, s | One row fewer, s |\n|---|--:|--:|", flush=True)
        for name in CASES:
            subprocess.run([sys.executable, "-m", "benchmarks.cold_start", name], check=True)
    else:
        warnings.simplefilter("ignore", gj.ConvergenceWarning)
        wine, function = load_wine().data, CASES[sys.argv[1]]
        jax.numpy.zeros(1).block_until_ready()  # starts the back end
        print(f"| {sys.argv[1]} | {measure_seconds(function, wine):.1f} | {measure_seconds(function, wine[:-1]):.2f} |")
