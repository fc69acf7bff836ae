"""A place for one worker, filled when it is needed and again after a crash."""

from collections.abc import Callable
from typing import Any

from e2e_eval.bench.patience import BUILD_SECONDS
from e2e_eval.bench.worker import Launcher, Worker
from e2e_eval.errors import VariantFailure


class Seat:
    def __init__(self, launcher: Launcher, welcome: Callable[[Worker], None]) -> None:
        self.launcher, self._welcome = launcher, welcome
        self._worker: Worker | None = None

    def call(self, method: str, *arguments: Any, timeout: float | None = BUILD_SECONDS) -> Any:
        if self._worker is None:
            worker = self.launcher.launch()
            try:
                self._welcome(worker)
            except Exception:
                worker.close()
                raise
            self._worker = worker
        try:
            return self._worker.call(method, *arguments, timeout=timeout)
        except VariantFailure:
            self.vacate()
            raise

    def vacate(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None
