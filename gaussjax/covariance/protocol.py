"""Operations that a structure may implement as a method, and that otherwise take a generic default."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def optional_method(
    default: Callable[Concatenate[Any, Parameters], Result],
) -> Callable[Concatenate[Any, Parameters], Result]:
    """A function that calls its first argument's method of the same name if there is one, and `default` if not."""

    @functools.wraps(default)
    def dispatch(cov: Any, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return getattr(type(cov), default.__name__, default)(cov, *args, **kwargs)

    return dispatch
