"""An eager call pads its rows, and a jitted one does not, so each is the other's reference."""

import jax
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import KEY, assert_close

ESTIMATORS = {
    "mle": lambda x, mask: gj.mle(x, ddof=1),
    "bic": lambda x, mask: gj.bic(gj.Gaussian([0, 0], np.eye(2)), x, mask=mask),
    "fit_mixture": lambda x, mask: (
        gj.fit_mixture(KEY, x, 3, gj.Diagonal, mask=mask, num_starts=1, max_steps=3, tol=0).model
    ),
}


@pytest.mark.filterwarnings("ignore::gaussjax.ConvergenceWarning")
@pytest.mark.parametrize("name", ["mle", "bic", pytest.param("fit_mixture", marks=pytest.mark.slow)])
@pytest.mark.sweep
def test_padding_keeps_the_result_and_the_program(name, rng, caplog):
    x, mask = rng.standard_normal((700, 2)).astype(np.float32), rng.random((700, 2)) > 0.1
    estimate = ESTIMATORS[name]
    assert_close(estimate(x, mask), jax.jit(estimate)(x, mask))
    with jax.log_compiles():
        estimate(x[:-9], mask[:-9])
        assert "Compiling" not in caplog.text
        estimate(x[:99], mask[:99])
        assert "Compiling" in caplog.text


def test_errors_give_the_shapes_of_the_caller():
    with pytest.raises(ValueError, match=r"\(70, 3\)"):
        gj.Gaussian([0, 0], np.eye(2)).log_likelihood(np.ones((70, 3)))
