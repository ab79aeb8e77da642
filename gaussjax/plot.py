"""Plots. Each takes Matplotlib axes, or makes them, and returns them. Names are shown as typed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gaussjax.core.annotations import IncompleteRowsLike
from gaussjax.core.arrays import as_array
from gaussjax.core.extras import import_extra
from gaussjax.core.labels import align_labels
from gaussjax.distributions import Gaussian, Mixture
from gaussjax.distributions.base import check_type
from gaussjax.estimation import Fit

__all__ = ["bands", "corner", "ellipses", "history", "qq"]

_MAX_CORNER_COLUMNS = 12
_MAX_ELLIPSES = 1000
_POINT_STYLE = {"s": 6, "color": "0.45", "alpha": 0.5, "linewidths": 0}


def ellipses(
    d: Gaussian | Mixture,
    masses: float | Sequence[float] = (0.5, 0.95),
    *,
    ax: Any = None,
    names: Sequence[str] | None = None,
    principal_axes: bool = True,
    **style: Any,
) -> Any:
    """Equal-density ellipses of a two-dimensional Gaussian, of each in a batch, or of a mixture's components.

    Args:
        d: The distribution.
        masses: The probability inside each ellipse.
        ax: The axes to draw on.
        names: The two axis labels; the distribution's own by default.
        principal_axes: Draw the axes of the largest ellipse. They look square only at an equal aspect.
        **style: For `Axes.plot`.

    Returns:
        The axes.

    Raises:
        ValueError: If `d` is not two-dimensional, or has over 1,000 batch elements.

    Examples:
        >>> ax = gj.plot.ellipses(gj.Gaussian([0.0, 0.0], [[2.0, 1.0], [1.0, 1.0]]))
    """
    g = _get_gaussians(d)
    if np.prod(g.batch_shape) > _MAX_ELLIPSES:
        raise ValueError(f"d has batch shape {g.batch_shape}, past the limit of {_MAX_ELLIPSES}. Draw a slice of it.")
    levels = np.sort(np.atleast_1d(masses))[::-1]
    curves = np.stack([np.reshape(g.ellipse(mass, 200), (-1, 200, 2)) for mass in levels], 1)
    variances, directions = g.principal_axes()
    lengths = np.sqrt(variances) * np.asarray(g.radius_containing(levels[0]))[..., None]
    arms = np.reshape(np.swapaxes(directions, -1, -2) * lengths[..., None], (-1, 2, 2))
    ax, label = ax or _import_pyplot().subplots(layout="constrained")[1], style.pop("label", None)
    for i, center in enumerate(np.reshape(g.mean, (-1, 2))):
        line = style if style.keys() & {"c", "color"} else style | {"color": f"C{i % 10}"}
        for j, curve in enumerate(curves[i]):
            ax.plot(*curve.T, **line, label=label if i == j == 0 else None)
        for arm in arms[i] if principal_axes else ():
            ax.plot(*np.stack([center - arm, center + arm], 1), **line)[0].set(linewidth=0.7, linestyle="--")
    if names is not None or d.names is not None:
        _set_labels(ax, *_get_names(d.names if names is None else names, None, 2))
    return ax


def bands(
    g: Gaussian,
    observations: Any = None,
    *,
    mass: float = 0.95,
    coordinate: int | str = 0,
    times: Any = None,
    ax: Any = None,
    **style: Any,
) -> Any:
    """Draw one coordinate's mean and central interval over time, and its observations.

    Args:
        g: A `Gaussian` of batch shape `(T,)`, such as a result of `StateSpaceModel.smooth` or `forecast`.
        observations: `(T,)`, or `(T, m)` with m = 1 or one column for each coordinate. NaN is left out.
        mass: The probability inside the interval.
        coordinate: The index or name of the coordinate.
        times: `(T,)`, the horizontal positions; 0 to T − 1 by default.
        ax: The axes to draw on.
        **style: For `Axes.plot`.

    Returns:
        The axes.

    Raises:
        ValueError: If `g` does not have one batch axis, or the lengths differ.

    Examples:
        >>> ax = gj.plot.bands(gj.Gaussian([[0.0], [1.0], [3.0]], [[1.0]]), [0.5, 0.8, 2.0])
    """
    check_type(g, Gaussian, "g")
    if len(g.batch_shape) != 1:
        raise ValueError(f"g must have the batch shape (T,), but has {g.batch_shape}. Index one series first.")
    marginal, times = g.marginal([coordinate]), np.arange(g.batch_shape[0]) if times is None else np.asarray(times)
    if times.shape != g.batch_shape:
        raise ValueError(f"times must have shape {g.batch_shape}, but has shape {times.shape}.")
    mean, margin = np.asarray(marginal.mean)[:, 0], np.asarray(marginal.stddev)[:, 0] * marginal.radius_containing(mass)
    values = None if observations is None else _get_column(g, observations, coordinate)
    ax = ax or _import_pyplot().subplots(layout="constrained")[1]
    (line,) = ax.plot(times, mean, **style)
    ax.fill_between(times, mean - margin, mean + margin, color=line.get_color(), alpha=0.25, linewidth=0)
    if values is not None:
        ax.scatter(times, values, **_POINT_STYLE | {"s": 10, "alpha": 0.8})
    _set_labels(ax, "time", str(marginal.names[0]) if marginal.names else ax.get_ylabel())
    return ax


def _get_column(g: Gaussian, observations: Any, coordinate: int | str) -> np.ndarray:
    values = np.asarray(as_array(observations, "observations"))
    if values.shape not in (g.batch_shape, (*g.batch_shape, 1), (*g.batch_shape, g.dim)):
        raise ValueError(f"observations must have {g.batch_shape[0]} rows of 1 or {g.dim} values, not {values.shape}.")
    if values.size == len(values):
        return values.ravel()
    return _get_rows(g, observations)[
        :, (g.names or ()).index(coordinate) if isinstance(coordinate, str) else coordinate
    ]


def corner(d: Gaussian | Mixture, data: Any = None, *, axes: Any = None, names: Sequence[str] | None = None) -> Any:
    """Every one- and two-dimensional marginal of one distribution, over rows of data if given.

    Args:
        d: The distribution, of at most 12 dimensions.
        data: Rows `(n, d)`. NaN is left out.
        axes: A d × d grid to draw on.
        names: The column names; those of the distribution or the data frame by default.

    Returns:
        The d × d grid of axes.

    Raises:
        ValueError: If `d` is a batch or has over 12 dimensions, or `data` does not match it.

    Examples:
        >>> axes = gj.plot.corner(gj.Gaussian([0.0, 0.0], [[2.0, 1.0], [1.0, 1.0]]))
    """
    _get_gaussians(d)
    _check_single(d)
    if d.dim > _MAX_CORNER_COLUMNS:
        raise ValueError(f"d has dimension {d.dim}, past the limit of {_MAX_CORNER_COLUMNS}. Draw d.marginal(indices).")
    names, rows = (
        _get_names(d.names if names is None else names, data, d.dim),
        np.empty((0, d.dim)) if data is None else _get_rows(d, data),
    )
    if axes is None:
        size = 1 + 1.7 * d.dim
        axes = _import_pyplot().subplots(
            d.dim, d.dim, figsize=(size, size), sharex="col", squeeze=False, layout="constrained"
        )[1]
    for i, j in np.ndindex(d.dim, d.dim):
        ax = axes[i][j]
        if j > i:
            ax.set_axis_off()
            continue
        if i == j:
            _plot_density(ax, d.marginal([i]), rows[:, i])
        else:
            ax.scatter(rows[:, j], rows[:, i], **_POINT_STYLE)
            ellipses(d.marginal([j, i]), ax=ax, principal_axes=False)
        _set_labels(ax, names[j] if i == d.dim - 1 else "", names[i] if j == 0 and i > 0 else "")
        ax.tick_params(labelleft=j == 0 and i > 0)
    return axes


def qq(g: Gaussian, data: Any, *, ax: Any = None) -> Any:
    """Squared Mahalanobis distances against their chi-square quantiles. Gaussian rows lie on the line.

    Args:
        g: One Gaussian.
        data: Rows `(n, d)`.
        ax: The axes to draw on.

    Returns:
        The axes.

    Raises:
        ValueError: If `g` is a batch, or `data` does not match it.

    Examples:
        >>> ax = gj.plot.qq(gj.Gaussian([0.0], [[1.0]]), [[0.5], [-1.0], [2.0]])
    """
    check_type(g, Gaussian, "g")
    _check_single(g)
    distances = np.sort(g.squared_mahalanobis(_get_rows(g, data)))
    quantiles = np.square(g.radius_containing((np.arange(len(distances)) + 0.5) / len(distances)))
    ax = ax or _import_pyplot().subplots(layout="constrained")[1]
    ax.scatter(quantiles, distances, s=12)
    ax.axline((0, 0), slope=1, color="0.45", linewidth=1)
    _set_labels(ax, "chi-square quantile", "squared Mahalanobis distance")
    return ax


def history(fit: Fit, *, ax: Any = None, **style: Any) -> Any:
    """The objective after each step, with a line for each fit of a batch.

    Args:
        fit: The result of an iterative fit.
        ax: The axes to draw on.
        **style: For `Axes.plot`.

    Returns:
        The axes.

    Raises:
        ValueError: If `fit` is not a `Fit`.

    Examples:
        >>> ax = gj.plot.history(gj.fit_missing([[1.0], [np.nan], [3.0]]))
    """
    check_type(fit, Fit, "fit")
    values = np.reshape(fit.history, (-1, fit.history.shape[-1]))[:, : int(fit.steps.max())]
    ax = ax or _import_pyplot().subplots(layout="constrained")[1]
    ax.plot(np.arange(1, values.shape[1] + 1), values.T, **style)
    ax.xaxis.get_major_locator().set_params(integer=True)
    _set_labels(ax, "step", "objective")
    return ax


def _plot_density(ax: Any, marginal: Gaussian | Mixture, column: np.ndarray) -> None:
    column, parts = column[np.isfinite(column)], _get_gaussians(marginal)
    if column.size:
        ax.hist(column, bins=min(40, 5 + int(column.size**0.5)), density=True, color="0.8")
    grid = np.sort(np.ravel(parts.mean + parts.stddev * np.linspace(-3.5, 3.5, 100)))
    ax.plot(grid, np.exp(marginal.log_prob(grid[:, None])))
    ax.set_yticks([])


def _import_pyplot() -> Any:
    return import_extra("matplotlib.pyplot", "plot")


def _get_gaussians(d: Gaussian | Mixture) -> Gaussian:
    if not isinstance(d, Gaussian | Mixture):
        raise ValueError(f"d must be a gj.Gaussian or a gj.Mixture, but is {type(d).__name__}.")
    return d.components if isinstance(d, Mixture) else d


def _check_single(d: Gaussian | Mixture) -> None:
    if d.batch_shape:
        raise ValueError(f"This draws one distribution, not a batch of shape {d.batch_shape}. Index it first.")


@align_labels
def _get_rows(d: Gaussian | Mixture, data: IncompleteRowsLike) -> np.ndarray:
    dim, rows = d.dim, np.asarray(as_array(data, "data"))
    if rows.shape[1:] != (dim,):
        raise ValueError(f"data must have shape (n, {dim}), but has shape {rows.shape}.")
    return rows


def _get_names(names: Sequence[str] | None, data: Any, dim: int) -> list[str]:
    chosen = getattr(data, "columns", [f"x{i}" for i in range(dim)]) if names is None else names
    if len(chosen) != dim:
        raise ValueError(f"There must be {dim} names, one for each column, but there are {len(chosen)}.")
    return [str(name) for name in chosen]


def _set_labels(ax: Any, x: str, y: str) -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
