"""A progress bar fed from inside a compiled loop."""

from typing import Any

from gaussjax.core.extras import import_extra


class ProgressBar:
    """It opens at the first step, so that one compiled program can show a bar on every run."""

    def __init__(self, total: int) -> None:
        self._tqdm = import_extra("tqdm.auto", "progress").tqdm
        self._total = total
        self._open: Any = None

    def show(self, steps: Any, objective: Any) -> None:
        if self._open is None:
            self._open = self._tqdm(total=self._total, unit="step")
        self._open.set_postfix(objective=float(objective), refresh=False)
        self._open.update(max(min(int(steps), self._total) - self._open.n, 0))

    def close(self, _: Any) -> None:
        if self._open is not None:
            self._open.total = self._open.n
            self._open.close()
            self._open = None
