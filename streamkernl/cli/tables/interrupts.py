"""SIGINT and SIGTERM, held back until every row that was read has been answered."""

import signal
import threading
from collections.abc import Callable
from typing import Any


class Stopped(Exception):
    pass


class Interrupts:
    """A signal ends the next wait for input, or the present one. A second signal acts as it usually does."""

    def __init__(self) -> None:
        self.signal = 0
        self._is_waiting = False
        self._usual: dict[int, Any] = {}

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            self._usual = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *error: Any) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)

    def wait_for(self, read: Callable[[], bytes]) -> bytes:
        self._is_waiting = True
        try:
            if self.signal:
                raise Stopped
            return read()
        finally:
            self._is_waiting = False

    def _note(self, number: int, frame: Any) -> None:
        self.signal = number
        self.__exit__()
        if self._is_waiting:
            raise Stopped
