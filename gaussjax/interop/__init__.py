"""Conversions to and from other libraries. Each library is imported only when its function is called."""

import importlib
from types import ModuleType
from typing import Any

from gaussjax.core.extras import import_extra
from gaussjax.distributions import Distribution
from gaussjax.distributions.base import check_type
from gaussjax.interop.checkpoints import load_version_1
from gaussjax.interop.flax_bridge import install_flax_hooks

__all__ = [
    "from_distrax", "from_numpyro", "from_scipy", "from_sklearn", "load_version_1", "to_distrax", "to_numpyro",
    "to_scipy",
]  # fmt: skip

install_flax_hooks()


def to_numpyro(d: Distribution) -> Any:
    """Wrap a distribution for NumPyro, as a prior, a likelihood or a guide.

    Args:
        d: A `Gaussian`, `StudentT` or `Mixture`, which may be a batch.

    Returns:
        A NumPyro distribution that delegates to `d`, with its batch shape and the event shape `(d.dim,)`.

    Raises:
        ValueError: If `d` is not a `Distribution`.
        ModuleNotFoundError: If NumPyro is not installed.

    Examples:
        >>> gj.interop.to_numpyro(gj.Gaussian([0.0, 0.0], gj.Diagonal([1.0, 4.0]))).event_shape
        (2,)
    """
    check_type(d, Distribution, "d")
    return _import_bridge("numpyro").Adapter(d)


def from_numpyro(d: Any) -> Distribution:
    """Convert a NumPyro distribution.

    Args:
        d: A `MultivariateNormal`, `LowRankMultivariateNormal`, `MultivariateStudentT`, `Normal`, `Independent` of a
            `Normal`, `MixtureSameFamily` of normals, or a result of `to_numpyro`.

    Returns:
        A `Gaussian`, `StudentT` or `Mixture` of the same batch shape. A `Normal` has dimension 1. The structure is
        `Diagonal` for a `Normal`, `LowRank` for a `LowRankMultivariateNormal`, and `Dense` for a full matrix.

    Raises:
        ValueError: If `d` is of another type, or of a subclass that overrides `log_prob`.
        ModuleNotFoundError: If NumPyro is not installed.

    Examples:
        >>> from numpyro.distributions import Normal
        >>> gj.interop.from_numpyro(Normal(jnp.zeros(2), 3.0).to_event(1))
        Gaussian(Diagonal, dim=2, float32)
    """
    return _import_bridge("numpyro").convert(d)


def to_distrax(d: Distribution) -> Any:
    """Wrap a distribution for distrax.

    Args:
        d: A `Gaussian`, `StudentT` or `Mixture`, which may be a batch.

    Returns:
        A distrax distribution that delegates to `d`, with its batch shape and the event shape `(d.dim,)`.

    Raises:
        ValueError: If `d` is not a `Distribution`.
        ModuleNotFoundError: If distrax is not installed.

    Examples:
        >>> gj.interop.to_distrax(gj.Gaussian([0.0, 0.0], gj.Diagonal([1.0, 4.0]))).event_shape
        (2,)
    """
    check_type(d, Distribution, "d")
    return _import_bridge("distrax").Adapter(d)


def from_distrax(d: Any) -> Distribution:
    """Convert a distrax distribution.

    Args:
        d: Any `MultivariateNormal…`, a `Normal`, an `Independent` of a `Normal`, a `MixtureSameFamily` of them, or a
            result of `to_distrax`.

    Returns:
        A `Gaussian` or `Mixture` of the same batch shape, or the distribution that `to_distrax` wrapped. A `Normal`
        has dimension 1. The structure is `Diagonal` for a `Normal` or `MultivariateNormalDiag`, and otherwise `Dense`.

    Raises:
        ValueError: If `d` is of another type, or of a subclass that overrides `log_prob`.
        ModuleNotFoundError: If distrax is not installed.

    Examples:
        >>> import distrax
        >>> gj.interop.from_distrax(distrax.MultivariateNormalDiag(jnp.zeros(2), jnp.ones(2)))
        Gaussian(Diagonal, dim=2, float32)
    """
    return _import_bridge("distrax").convert(d)


def to_scipy(g: Distribution) -> Any:
    """Convert a distribution to SciPy.

    Args:
        g: A `Gaussian` or `StudentT` with no batch axes.

    Returns:
        A frozen `multivariate_normal` or `multivariate_t`.

    Raises:
        ValueError: If `g` is of another type or is a batch, or SciPy cannot represent its density, as for a singular
            `StudentT`.

    Examples:
        >>> frozen = gj.interop.to_scipy(gj.Gaussian([1.0, 2.0], gj.Diagonal([4.0, 9.0])))
        >>> print(frozen.mean, frozen.cov.diagonal().round(3))
        [1. 2.] [4. 9.]
    """
    return _import_bridge("scipy").export(g)


def from_scipy(d: Any) -> Distribution:
    """Convert a frozen SciPy distribution.

    Args:
        d: A frozen `multivariate_normal`, `multivariate_t` or `norm`.

    Returns:
        A `Gaussian` or `StudentT` that is `Dense`, or `Semidefinite` for a singular `multivariate_normal`. A `norm`
        gives a `Diagonal` Gaussian of dimension 1, with the shape of its parameters as the batch shape.

    Raises:
        ValueError: If `d` is of another type, is a singular `multivariate_t` or a `norm` of scale 0, or has a rank or
            a scale that the conversion cannot preserve.

    Examples:
        >>> from scipy import stats
        >>> g = gj.interop.from_scipy(stats.norm(1.0, 2.0))
        >>> print(f"{g.mean[0]:.2f} {g.variance[0]:.2f}")
        1.00 4.00
    """
    return _import_bridge("scipy").convert(d)


def from_sklearn(estimator: Any) -> Distribution:
    """Convert a fitted scikit-learn estimator to the distribution of its data.

    Args:
        estimator: A `GaussianMixture`, `FactorAnalysis`, `PCA` or covariance estimator. The `whiten` option of a `PCA`
            only rescales its output, so it has no effect here.

    Returns:
        A `Mixture` for a `GaussianMixture`, and otherwise a `Gaussian`. That is `LowRank` for a `FactorAnalysis` or a
        `PCA` with noise variance, and otherwise `Dense`, or `Semidefinite` if it is singular.

    Raises:
        ValueError: If `estimator` is of another type or is not fitted, or has a rank or a scale that the conversion
            cannot preserve.
        ModuleNotFoundError: If scikit-learn is not installed.

    Examples:
        >>> from sklearn.covariance import EmpiricalCovariance
        >>> g = gj.interop.from_sklearn(EmpiricalCovariance().fit([[1.0], [5.0]]))
        >>> print(f"{g.mean[0]:.2f} {g.variance[0]:.2f}")
        3.00 4.00
    """
    return _import_bridge("sklearn").convert(estimator)


def _import_bridge(package: str) -> ModuleType:
    import_extra(package, extra=package)
    return importlib.import_module(f"gaussjax.interop.{package}_bridge")
