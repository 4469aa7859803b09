"""The threads that batches and fleets run on."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

from streamkernl.settings import check_whole

MOST_THREADS = 1024


def thread_count(asked: int | None = None) -> int:
    """What was asked for, or else the cores that this process may use."""
    if asked is None:
        return usable_cores()
    check_whole("threads", asked, 1, MOST_THREADS)
    return asked


def usable_cores() -> int:
    """A container's CPU quota counts too. Affinity is read each time, since a program may change its own."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else MOST_THREADS
    return min(allowed, _cores_within_quota(allowed))


@cache
def _cores_within_quota(allowed: int) -> int:
    import joblib  # slow to import, and a single stream never asks

    return int(joblib.cpu_count())


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "streamkernl")  # it starts a thread only when none is idle


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # threads do not survive a fork


def start(job: Callable[[], int]) -> Future[int] | None:
    """Run a job in another thread. Python allows none once its main thread has ended, and then this is None."""
    try:
        return pool().submit(job)
    except RuntimeError:
        return None


def side_by_side(jobs: Sequence[Callable[[], int]]) -> list[int]:
    """Run jobs at once, the first in this thread. Even on Ctrl-C, none is left running."""
    futures = [None, *map(start, jobs[1:])]
    try:
        return [future.result() if future else job() for job, future in zip(jobs, futures, strict=True)]
    finally:
        for future in filter(None, futures):
            future.exception()
