"""The annotations of public parameters. Each says how `@operation` converts, aligns and checks its argument.

Besides these, a `Pytree` class marks a model, `Selection` marks indices, and `int`, `bool`, `str`, `tuple` and `type`
mark static options. `...` is any batch shape, and an array may also be a list, a masked array or a data frame.
"""

import dataclasses
import inspect
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Self, TypeAlias

from gaussjax.core.checks import require_finite, require_non_negative, require_observed
from gaussjax.core.pytree import Pytree
from gaussjax.core.selection import Selection

# From the models and indices of a call, and its result: the centers and standard deviations that an argument is
# measured against, as `(..., components, d)`. The centers are None where the model does not give them.
Reference: TypeAlias = Callable[[dict[str, Any], Any], Any]


def get_model_scale(models: dict[str, Any], _: Any) -> Any:
    return next(iter(models.values()))._get_location_and_scale()


def get_selected_scale(models: dict[str, Any], result: Any) -> Any:
    (selection,) = (value for value in models.values() if isinstance(value, Selection))
    return tuple(map(selection.take_selected, get_model_scale(models, result)))


def get_result_scale(_: dict[str, Any], result: Any) -> Any:
    return result._get_location_and_scale()


@dataclasses.dataclass(frozen=True)
class Data:
    """An array of real numbers."""

    axes: str = ""  # symbols of the trailing axes. Labels along one symbol are aligned, and "_" has none.
    check: Callable[..., Any] | None = None  # of a host array, before anything compiles
    reference: Reference | None = None  # without one, a data set is measured against its own spread
    is_observation: bool = False  # the mask applies to it
    must_not_underflow: str = ""  # "entries", "diagonal", or "sum" where entries that are negligible in it may
    may_overflow: bool = False
    orders_result: bool = False  # the result is an array in this argument's column order


@dataclasses.dataclass(frozen=True)
class Function:
    """A function of the user's. `get_example` gives an argument for it from the call's other arguments."""

    get_example: Callable[[dict[str, Any]], Any]


@dataclasses.dataclass(frozen=True)
class ResultAxes:
    """The symbols that name a result's coordinates. Indices split "d" into the chosen "k" and the rest "r"."""

    axes: str


MASK, KEY, INDICES, STATIC, MODEL, TREE = "mask", "key", "indices", "static", "model", "tree"

Key: TypeAlias = Annotated[Any, KEY]
TreeLike: TypeAlias = Annotated[Any, TREE]
MaskLike: TypeAlias = Annotated[Any, MASK]
IndicesLike: TypeAlias = Annotated[Any, INDICES]
ScalarLike: TypeAlias = Annotated[Any, Data()]
VectorLike: TypeAlias = Annotated[Any, Data("d", require_finite)]
UnlabelledLike: TypeAlias = Annotated[Any, Data("", require_finite)]
MeanLike: TypeAlias = Annotated[Any, Data("d", require_finite, get_result_scale)]
VarianceLike: TypeAlias = Annotated[Any, Data("d", require_non_negative, must_not_underflow="entries")]
PositiveLike: TypeAlias = Annotated[Any, Data("", must_not_underflow="entries")]
LogScaleLike: TypeAlias = Annotated[Any, Data("d")]
SquareLike: TypeAlias = Annotated[Any, Data("d d", require_finite, must_not_underflow="diagonal")]
MatrixLike: TypeAlias = Annotated[Any, Data("d _", require_finite)]
MapLike: TypeAlias = Annotated[Any, Data("m d", require_finite)]
OffsetLike: TypeAlias = Annotated[Any, Data("m", require_finite, get_result_scale)]
PointLike: TypeAlias = Annotated[Any, Data("n d", require_observed, get_model_scale, is_observation=True)]
IncompleteLike: TypeAlias = Annotated[Any, Data("n d", None, get_model_scale, is_observation=True, orders_result=True)]
BoundLike: TypeAlias = Annotated[Any, Data("n d", None, get_model_scale, may_overflow=True)]
ValuesLike: TypeAlias = Annotated[Any, Data("n k", require_finite, get_selected_scale)]
RowsLike: TypeAlias = Annotated[Any, Data("n d", require_observed, is_observation=True)]
IncompleteRowsLike: TypeAlias = Annotated[Any, Data("n d", is_observation=True)]
WeightsLike: TypeAlias = Annotated[Any, Data("n", require_non_negative, must_not_underflow="sum")]


class Role(typing.NamedTuple):
    """What an annotation says of a parameter."""

    kind: Any  # a `Data`, a `Function`, or one of the constants above
    models: tuple[type, ...]  # the classes that it takes as models


def get_role(annotation: Any) -> Role | None:
    """None if the annotation marks nothing."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    kinds, models = [], []
    for option in typing.get_args(annotation) if is_union else (annotation,):
        base = typing.get_origin(option) or option
        if base is Annotated:
            kinds += [mark for mark in option.__metadata__ if isinstance(mark, Data | Function) or mark in _CONSTANTS]
        elif option is Self or (isinstance(base, type) and issubclass(base, Pytree)):
            models.append(Pytree if option is Self else base)
        elif isinstance(base, type) and issubclass(base, int | str | tuple | type):
            kinds.append(STATIC)
    return Role(kinds[0] if kinds else MODEL, tuple(models)) if kinds or models else None


_CONSTANTS = (MASK, KEY, INDICES, STATIC, TREE)


def get_roles(function: Callable[..., Any]) -> dict[str, Role | None]:
    implicit = {"self": Role(MODEL, (Pytree,)), "cls": Role(STATIC, ())}
    return {
        name: implicit.get(name) if parameter.annotation is parameter.empty else get_role(parameter.annotation)
        for name, parameter in inspect.signature(function).parameters.items()
    }


def get_result_axes(function: Callable[..., Any]) -> str | None:
    marks = getattr(inspect.signature(function).return_annotation, "__metadata__", ())
    return next((mark.axes for mark in marks if isinstance(mark, ResultAxes)), None)
