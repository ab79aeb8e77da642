import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gaussjax as gj
from tests.helpers import KEY, assert_close

COV = np.array([[2, 0.8], [0.8, 1]])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_ellipses_hold_their_mass_and_axes_end_on_them():
    given = plt.subplots()[1]
    assert gj.plot.ellipses(gj.Mixture([1, 2], gj.Gaussian([[0, 0], [5, 5]], COV)), 0.9, ax=given) is given
    assert len(given.lines) == 6
    for line in given.lines[:3]:
        points = line.get_xydata()
        assert_close(
            np.sum(points @ np.linalg.inv(COV) * points, 1), np.full(len(points), stats.chi2.ppf(0.9, 2)), 1e-5
        )


def test_corner_shows_names_as_typed():
    names = [r"$ in \bad, $ out", "a_b"]
    axes = gj.plot.corner(gj.Gaussian([0, 0], COV), pd.DataFrame([[0, 1], [np.nan, 2], [1, 1]], columns=names))
    axes[0, 0].figure.canvas.draw()  # which fails if a name is read as mathematics
    assert [axes[1, 0].get_xlabel(), axes[1, 0].get_ylabel()] == names


def test_qq_of_gaussian_rows_lies_on_the_line():
    g = gj.Gaussian([0, 0], COV)
    quantiles, distances = gj.plot.qq(g, g.sample(KEY, (2000,))).collections[0].get_offsets().T
    assert np.abs(quantiles - distances)[:1800].max() < 0.3


def test_history():
    fit = gj.fit_factor_analysis(gj.Moments(9, [0, 0], COV), 1)
    assert_close(gj.plot.history(fit).lines[0].get_ydata(), fit.history[: fit.steps])
