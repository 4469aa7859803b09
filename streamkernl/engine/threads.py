"""The threads that batches and fleets run on."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from streamkernl.settings import check_whole

MOST_THREADS = 1024


def thread_count(asked: int | None = None) -> int:
    """What was asked for, or else the cores that this process may use."""
    if asked is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    check_whole("threads", asked, 1, MOST_THREADS)
    return asked


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "streamkernl")  # it starts a thread only when none is idle


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # threads do not survive a fork


def side_by_side(jobs: Sequence[Callable[[], int]]) -> list[int]:
    """Run jobs at once, the first in this thread. Even on Ctrl-C, none is left running."""
    others = [pool().submit(job) for job in jobs[1:]]
    try:
        return [jobs[0](), *(other.result() for other in others)]
    finally:
        for other in others:
            other.exception()
