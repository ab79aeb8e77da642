"""From data to a distribution."""

from gaussjax.estimation.closed_form import mle, ppca
from gaussjax.estimation.criteria import aic, bic
from gaussjax.estimation.factor import factor_scores, fit_factor_analysis
from gaussjax.estimation.gradient import fit
from gaussjax.estimation.laplace import laplace
from gaussjax.estimation.loop import ConvergenceWarning, Fit
from gaussjax.estimation.mcd import mcd
from gaussjax.estimation.missing import fit_missing
from gaussjax.estimation.mixture import fit_mixture
from gaussjax.estimation.parameterize import Parameterization, parameterize
from gaussjax.estimation.shrinkage import ledoit_wolf, oas
from gaussjax.estimation.state_space import fit_state_space
from gaussjax.estimation.variational import fit_variational

__all__ = [
    "ConvergenceWarning", "Fit", "Parameterization", "aic", "bic", "factor_scores", "fit", "fit_factor_analysis",
    "fit_missing", "fit_mixture", "fit_state_space", "fit_variational", "laplace", "ledoit_wolf", "mcd", "mle", "oas",
    "parameterize", "ppca",
]  # fmt: skip
