"""Distributions, written in the operations of the covariance interface."""

from gaussjax.distributions.base import Distribution
from gaussjax.distributions.gaussian import Gaussian
from gaussjax.distributions.linear_gaussian import LinearGaussian
from gaussjax.distributions.linearize import linearize
from gaussjax.distributions.mixture import Mixture
from gaussjax.distributions.normal_inverse_wishart import NormalInverseWishart
from gaussjax.distributions.pairwise import add_independent, kl_divergence, product, wasserstein
from gaussjax.distributions.student_t import StudentT

__all__ = [
    "Distribution", "Gaussian", "LinearGaussian", "Mixture", "NormalInverseWishart", "StudentT", "add_independent",
    "kl_divergence", "linearize", "product", "wasserstein",
]  # fmt: skip
