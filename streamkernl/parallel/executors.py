"""Runs jobs on local cores, on any `concurrent.futures` executor or on a Dask cluster."""

import asyncio
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, Self

from streamkernl.engine.threads import thread_count

POLL_SECONDS = 0.2


class Jobs:
    """Leaving the `with` block cancels what has not started. An executor that was given stays open."""

    def __init__(self, executor: Any = None) -> None:
        self.local = executor is None
        if self.local:
            # Compiled loops release the GIL, so threads use every core and nothing has to be pickled.
            executor = ThreadPoolExecutor(thread_count(), "streamkernl-job")
        elif hasattr(executor, "get_executor"):
            executor = _Dask(executor)
        elif type(executor).__module__ == "distributed.cfexecutor":  # from `client.get_executor()`
            executor = _Dask(executor._client, **executor._kwargs)
        elif not hasattr(executor, "submit"):
            raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}")
        self._executor = executor
        self._pending: dict[Future[Any], Any] = {}
        self._done: SimpleQueue[Future[Any]] = SimpleQueue()

    def submit(self, label: Any, job: Callable[[], Any]) -> None:
        try:
            future = self._executor.submit(job)
        except Exception as error:  # a broken pool fails this job, and keeps the results of the earlier ones
            future = _failed(error)
        self._pending[future] = label
        future.add_done_callback(self._done.put)

    def finished(self) -> Iterator[tuple[Any, Future[Any]]]:
        """Each job's label and future as it ends, including jobs that are submitted meanwhile."""
        while self._pending:
            try:
                future = self._done.get(timeout=POLL_SECONDS)
            except Empty:
                # A client that is closed stops its event loop, and leaves the futures there unfinished for ever.
                if isinstance(self._executor, _Dask) and self._executor.is_closed:
                    for future in list(self._pending):
                        yield self._pending.pop(future), _failed(ConnectionError("the Dask client was closed"))
            else:
                if future in self._pending:
                    yield self._pending.pop(future), future

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for future in self._pending:
            future.cancel()
        if self.local:
            self._executor.shutdown()


def _failed(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


class _Dask:
    """Runs jobs on a Dask client. Its own `get_executor` never ends a future whose result cannot be fetched."""

    def __init__(self, client: Any, **options: Any) -> None:
        self._client, self._options = client, options

    @property
    def is_closed(self) -> bool:
        return self._client.status in ("closing", "closed")

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        # The scheduler unpickles every task, and may lack this package. To it, this is a standard function on bytes.
        task = self._client.submit(
            pickle.loads, _dumps(_RunOnLoad(job)), key=f"streamkernl-{uuid.uuid4().hex}", **self._options
        )
        return asyncio.run_coroutine_threadsafe(_fetch(task), self._client.loop.asyncio_loop)


class _RunOnLoad:
    """Unpickling this runs the job, and gives its result as a pickle."""

    def __init__(self, job: Callable[[], Any]) -> None:
        self._job = job

    def __reduce__(self) -> tuple[Any, ...]:
        return _run, (self._job,)


def _run(job: Callable[[], Any]) -> bytes:
    return _dumps(job())


async def _fetch(task: Any) -> Any:
    return await asyncio.to_thread(pickle.loads, await task)


def _dumps(value: object) -> bytes:
    import cloudpickle  # it comes with Dask, and also carries the classes and functions of a script

    return bytes(cloudpickle.dumps(value))


def report_failures(failures: dict[Any, Exception], total: int, what: str) -> None:
    """Warn of failed jobs, or raise the first error if all of them failed."""
    if not failures:
        return
    label, error = next(iter(failures.items()))
    count = f"{len(failures)} of {total} {what} failed"
    if len(failures) == total:
        error.add_note(f"{count}; this is the error of {label!r}")
        raise error
    warnings.warn(f"{count}, and are in .failures; {label!r} with {error!r}", RuntimeWarning, stacklevel=3)
