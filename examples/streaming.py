"""Fit to more rows than memory holds: only one chunk and the running `Moments` exist at a time."""

import sys

import jax
from sklearn.datasets import load_wine

import gaussjax as gj

CHUNK = 1_000_000


def main(chunks=20):
    truth = gj.mle(load_wine().data)
    # Any iterable of arrays serves: slices of a memory map, or pandas.read_csv(path, chunksize=...).
    stream = (truth.sample(jax.random.key(i), (CHUNK,)) for i in range(chunks))

    total = gj.Moments.from_data(next(stream))
    for rows in stream:
        total = total.merge(gj.Moments.from_data(rows))

    distance = gj.kl_divergence(gj.mle(total), truth)
    print(f"{total.count:,.0f} rows, {total.count * truth.dim * 4 / 1e9:.1f} GB; KL from the truth {distance:.1e}")
    return distance


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
