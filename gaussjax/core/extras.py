"""Optional packages, imported on use."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module.partition('.')[0]}, which comes with the extra gaussjax[{extra}]: "
            f'run pip install ".[{extra}]" in the gaussjax directory.',
            name=error.name,
        ) from error


def call_after_import(module_name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback(module)` now if the module is imported, and otherwise when it is. This imports nothing."""
    if (module := sys.modules.get(module_name)) is not None:
        callback(module)
    else:
        sys.meta_path.insert(0, _CallbackFinder(module_name, callback))


class _CallbackFinder:
    """Finds one module through the other finders, and wraps its loader.

    It stays in `sys.meta_path`, because removing it would make a concurrent import skip a finder.
    """

    def __init__(self, module_name: str, callback: Callable[[ModuleType], None]) -> None:
        self._module_name, self._callback, self._is_searching = module_name, callback, False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._module_name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            loader: Any = _CallbackLoader(spec.loader, self._callback)
            spec.loader = loader
        return spec


class _CallbackLoader:
    """Delegates to `loader`, and calls `callback` once the module has been executed."""

    def __init__(self, loader: Any, callback: Callable[[ModuleType], None]) -> None:
        self._loader, self._callback = loader, callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._callback(module)
