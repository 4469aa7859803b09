"""Runs jobs on local cores, on any `concurrent.futures` executor or on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, Self

from streamkernl.engine.threads import thread_count


class Jobs:
    """Leaving the `with` block cancels what has not started. An executor that was given stays open."""

    def __init__(self, executor: Any = None) -> None:
        self.local = executor is None
        if self.local:
            # Compiled loops release the GIL, so threads use every core and nothing has to be pickled.
            executor = ThreadPoolExecutor(thread_count(), "streamkernl-job")
        elif hasattr(executor, "get_executor"):
            executor = executor.get_executor(pure=False)
        elif not hasattr(executor, "submit"):
            raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}")
        self._executor = executor
        self._pending: dict[Future[Any], Any] = {}
        self._done: SimpleQueue[Future[Any]] = SimpleQueue()

    def submit(self, label: Any, job: Callable[[], Any]) -> None:
        try:
            future = self._executor.submit(job)
        except Exception as error:  # a broken pool fails this job, and keeps the results of the earlier ones
            future = Future()
            future.set_exception(error)
        self._pending[future] = label
        future.add_done_callback(self._done.put)

    def finished(self) -> Iterator[tuple[Any, Future[Any]]]:
        """Each job's label and future as it ends, including jobs that are submitted meanwhile."""
        while self._pending:
            future = self._done.get()
            yield self._pending.pop(future), future

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        for future in self._pending:
            future.cancel()
        if self.local:
            self._executor.shutdown()


def report_failures(failures: dict[Any, Exception], successes: int, what: str) -> None:
    """Warn of failed jobs, or raise the first error if nothing worked."""
    if failures and not successes:
        raise next(iter(failures.values()))
    if failures:
        label, error = next(iter(failures.items()))
        count = f"{len(failures)} of {len(failures) + successes} {what}"
        warnings.warn(f"{count} failed, and are in .failures; {label!r} with {error!r}", RuntimeWarning, stacklevel=3)
