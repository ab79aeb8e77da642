"""The same operations in other libraries, each in its fastest form."""

import importlib.util

import jax.numpy as jnp
from jax.scipy.stats import multivariate_normal

from benchmarks.harness import KEY


def is_installed(package):
    return importlib.util.find_spec(package) is not None


def import_all():
    """Importing a peer can change a JAX setting, after which every cached program would recompile."""
    for package in filter(is_installed, ("distrax", "numpyro", "dynamax", "gmmx")):
        importlib.import_module(package)


def _import_distrax():
    import distrax

    return distrax


def _import_numpyro():
    import numpyro.distributions

    return numpyro.distributions


def _import_tfp():
    from tensorflow_probability.substrates import jax as tfp

    return tfp.distributions


def _filter_installed(**constructors):
    packages = {"distrax": "distrax", "NumPyro": "numpyro", "TFP": "tensorflow_probability"}
    return {name: make for name, make in constructors.items() if is_installed(packages[name])}


DENSE = _filter_installed(
    distrax=lambda m, c: _import_distrax().MultivariateNormalFullCovariance(m, c),
    NumPyro=lambda m, c: _import_numpyro().MultivariateNormal(m, c, validate_args=False),
)
TRIANGULAR = _filter_installed(
    distrax=lambda m, lower: _import_distrax().MultivariateNormalTri(m, lower),
    NumPyro=lambda m, lower: _import_numpyro().MultivariateNormal(m, scale_tril=lower, validate_args=False),
)
DIAGONAL = _filter_installed(
    distrax=lambda m, v: _import_distrax().MultivariateNormalDiag(m, jnp.sqrt(v)),
    NumPyro=lambda m, v: _import_numpyro().Normal(m, jnp.sqrt(v), validate_args=False).to_event(1),
)
PRECISION = _filter_installed(
    NumPyro=lambda m, p: _import_numpyro().MultivariateNormal(m, precision_matrix=p, validate_args=False)
)
LOW_RANK = _filter_installed(
    NumPyro=lambda m, w, v: _import_numpyro().LowRankMultivariateNormal(m, w, v, validate_args=False),
    TFP=lambda m, w, v: _import_tfp().MultivariateNormalDiagPlusLowRankCovariance(m, v, w),
)
STUDENT = _filter_installed(
    NumPyro=lambda dof, m, c: _import_numpyro().MultivariateStudentT(
        dof, m, jnp.linalg.cholesky(c), validate_args=False
    )
)


def _make_mixtures(components):
    return _filter_installed(
        distrax=lambda w, *a: _import_distrax().MixtureSameFamily(
            _import_distrax().Categorical(probs=w), components["distrax"](*a)
        ),
        NumPyro=lambda w, *a: _import_numpyro().MixtureSameFamily(
            _import_numpyro().Categorical(w, validate_args=False), components["NumPyro"](*a), validate_args=False
        ),
    )


MIXTURE, DIAGONAL_MIXTURE = _make_mixtures(DENSE), _make_mixtures(DIAGONAL)
KL = {"distrax": lambda p, q: p.kl_divergence(q), "NumPyro": lambda p, q: _import_numpyro().kl_divergence(p, q)}


def make_log_probs(constructors):
    """Functions of the parameters and then x."""
    return {name: lambda *args, make=make: make(*args[:-1]).log_prob(args[-1]) for name, make in constructors.items()}


DENSE_LOG_PROB = make_log_probs(DENSE) | {"jax.scipy": lambda m, c, x: multivariate_normal.logpdf(x, m, c)}


def sample(distribution, shape=()):
    return (
        distribution.sample(KEY, shape)
        if hasattr(distribution, "support")
        else distribution.sample(seed=KEY, sample_shape=shape)
    )
