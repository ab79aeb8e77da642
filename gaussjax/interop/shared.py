"""What the bridges have in common."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax.core.annotations import ScalarLike
from gaussjax.core.checks import require
from gaussjax.core.nan import set_nan_unless
from gaussjax.core.operation import operation
from gaussjax.core.shapes import Shape
from gaussjax.covariance import Diagonal
from gaussjax.distributions import Gaussian, Mixture, StudentT
from gaussjax.distributions.base import check_type


def build_diagonal(stddev: Any) -> Diagonal:
    if not isinstance(stddev, jax.Array):
        check_float_range(stddev)
    return Diagonal.from_scale(stddev)


def from_normal(loc: Any, scale: Any, event_ndim: int, build: Callable[[Any], Diagonal] = build_diagonal) -> Gaussian:
    """Independent normals, with the covariance `build(scale)`. Scalar events get an event axis of length 1."""
    shape = jnp.broadcast_shapes(np.shape(loc), np.shape(scale))
    loc, scale = broadcast_array(loc, shape), broadcast_array(scale, shape)
    if event_ndim == 0:
        loc, scale = loc[..., None], scale[..., None]
    return Gaussian(loc, build(scale))


def broadcast_array(value: Any, shape: Shape) -> Any:
    """Host values stay on the host, so that a constructor can check them before they are rounded."""
    # A Python scalar that loses nothing in float32 becomes a weakly typed array, and so does not widen the result.
    if isinstance(value, jax.Array) or (type(value) in (int, float) and _is_float32_exact(value)):
        return jnp.broadcast_to(float(value) if type(value) is int else value, shape)
    return np.broadcast_to(value, shape)


def _is_float32_exact(value: float) -> bool:
    with np.errstate(over="ignore"):
        return float(np.float32(value)) == value


def check_float_range(stddev: Any) -> None:
    """Refuse a host standard deviation that JAX's float type would round to 0 or infinity."""
    info = np.finfo(jax.dtypes.canonicalize_dtype(np.float64))
    stddev = np.abs(np.asarray(stddev, np.float64))
    outside = stddev[(stddev > 0) & (stddev < info.tiny) | np.isfinite(stddev) & (stddev > info.max)]
    if outside.size:
        raise ValueError(
            f"The standard deviation {outside[0]:.3g} is outside the range of {info.dtype}. "
            'Change the units, or call jax.config.update("jax_enable_x64", True).'
        )


@operation
def build_mixture(logits: ScalarLike, components: Gaussian) -> Mixture:
    """A mixture from log weights, which are never exponentiated."""
    check_type(components, Gaussian, "components")
    is_valid = require(jnp.isfinite(logits.max(-1)), "logits", "must have a finite maximum and no NaN")
    return Mixture.from_broadcast_leaves(set_nan_unless(is_valid, logits), components)


def get_mode(model: Any) -> Array:
    if isinstance(model, Gaussian):
        return model.mean
    if isinstance(model, StudentT):
        return model.loc
    raise NotImplementedError(f"The mode and median of a {type(model).__name__} have no closed form.")


def check_not_overridden(peer: Any, method_name: str, package: str) -> None:
    """Refuse a subclass from outside `package` that defines its own density, which its parameters do not give."""
    packages = [base.__module__.partition(".")[0] for base in type(peer).__mro__ if method_name in vars(base)]
    if package in packages and packages[0] not in (package, "gaussjax"):
        raise ValueError(f"There is no conversion from this {type(peer).__name__}: it overrides {method_name}.")


def make_unsupported_error(value: Any, known: str) -> ValueError:
    return ValueError(f"There is no conversion from this {type(value).__name__}. There is one from {known}.")
