"""Gaussian distributions for JAX: densities, conditioning, Bayes' rule and fitting, as pure pytrees."""

from gaussjax import interop, plot
from gaussjax.core.checks import enable_checkify
from gaussjax.covariance import (
    BlockDiagonal,
    Covariance,
    Dense,
    Diagonal,
    Isotropic,
    Kronecker,
    LowRank,
    Precision,
    Semidefinite,
)
from gaussjax.distributions import (
    Distribution,
    Gaussian,
    LinearGaussian,
    Mixture,
    NormalInverseWishart,
    StudentT,
    add_independent,
    kl_divergence,
    linearize,
    product,
    wasserstein,
)
from gaussjax.estimation import (
    ConvergenceWarning,
    Fit,
    Parameterization,
    aic,
    bic,
    factor_scores,
    fit,
    fit_factor_analysis,
    fit_missing,
    fit_mixture,
    fit_state_space,
    fit_variational,
    laplace,
    ledoit_wolf,
    mcd,
    mle,
    oas,
    parameterize,
    ppca,
)
from gaussjax.linalg import use_backend
from gaussjax.moments import Moments
from gaussjax.state_space import StateSpaceModel

__version__ = "0.1.0"

__all__ = [
    "BlockDiagonal", "ConvergenceWarning", "Covariance", "Dense", "Diagonal", "Distribution", "Fit", "Gaussian",
    "Isotropic", "Kronecker", "LinearGaussian", "LowRank", "Mixture", "Moments", "NormalInverseWishart",
    "Parameterization", "Precision", "Semidefinite", "StateSpaceModel", "StudentT", "add_independent", "aic", "bic",
    "enable_checkify", "factor_scores", "fit", "fit_factor_analysis", "fit_missing", "fit_mixture", "fit_state_space",
    "fit_variational", "interop", "kl_divergence", "laplace", "ledoit_wolf", "linearize", "mcd", "mle", "oas",
    "parameterize", "plot", "ppca", "product", "use_backend", "wasserstein",
]  # fmt: skip
