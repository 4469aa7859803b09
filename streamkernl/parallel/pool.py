"""A pool of worker threads that run a fleet's streams.

One tick of a whole fleet can take less time than waking a thread. So after a job the workers spin in compiled code
for a moment, where they see the next one at once. The calling thread works too, and can finish a job alone.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from streamkernl.engine.threads import pool, start, usable_cores
from streamkernl.jit import (
    IndexMatrix,
    Indices,
    Record,
    Size,
    call,
    entry,
    flush_denormals,
    restore_denormals,
    subroutine,
    zeros,
)
from streamkernl.jit.atomics import atomic_add, atomic_read, atomic_replace, give_way

IDLE_SPINS = 2000  # how long an idle worker spins before it sleeps: about a millisecond
BLOCKS_A_THREAD = 8


class JobBoard(Record):
    """What the threads share. A job is some ticks of all streams, and a block is some consecutive streams."""

    routines: Indices  # [stream]: the address of its compiled entry point
    records: Indices  # [stream]: the address of its state
    outcomes: Indices  # [stream]: what its entry point last returned
    threads: Size
    job: Indices  # the buffers' address, the action, and the first and stop ticks
    posted: Indices  # the number of jobs so far
    finished: Indices  # the number of blocks done in all of them
    claims: IndexMatrix  # [block, 1]: the last job in which it was claimed; a cache line each, against false sharing


@subroutine
def work(board: JobBoard, rank: int, number: int) -> None:
    """Each thread starts on blocks of its own, whose state its cache still holds, and then takes any left."""
    blocks, streams, job = len(board.claims), len(board.records), board.job
    mode = flush_denormals()  # once, rather than in each stream
    for turn in range(blocks):
        block = (rank * blocks // board.threads + turn) % blocks
        if atomic_read(board.claims[block]) < number and atomic_replace(board.claims[block], number - 1, number):
            first, stop = block * streams // blocks, (block + 1) * streams // blocks
            for index in range(first, stop):
                stream = index if number & 1 else first + stop - 1 - index  # alternate, to start on cached state
                routine, record = board.routines[stream], board.records[stream]
                if job[2] == 0 or board.outcomes[stream] >= 0:
                    board.outcomes[stream] = call(routine, record, job[0], job[1], stream, job[2], job[3])
            atomic_add(board.finished, 1)
    restore_denormals(mode)


def run_job(board: JobBoard, buffers: int, action: int, first: int, stop: int) -> int:
    board.job[:] = buffers, action, first, stop
    number = atomic_add(board.posted, 1) + 1
    work(board, 0, number)
    while atomic_read(board.finished) < number * len(board.claims):
        give_way()
    faults = 0
    for stream in range(len(board.outcomes)):
        faults += board.outcomes[stream] < 0
    return faults


def spin(board: JobBoard, rank: int) -> int:
    seen, idle = 0, 0
    while idle < IDLE_SPINS:
        number = atomic_read(board.posted)
        if number == seen:
            idle += 1
            give_way()
        else:
            work(board, rank, number)
            seen, idle = number, 0
    return 0


class Partition:
    """One way of cutting the streams into blocks, and the workers that watch its board."""

    def __init__(self, tables: dict[str, np.ndarray], threads: int, blocks: int) -> None:
        counters = {name: zeros(np.int64, 1) for name in ("posted", "finished")}
        claims = zeros(np.int64, blocks, 1)
        self.board = JobBoard("float64", **tables, **counters, threads=threads, job=zeros(np.int64, 4), claims=claims)
        self.run_job, self._spin = (
            entry(run_job, self.board, int, int, int, int).call,
            entry(spin, self.board, int).call,
        )
        self._workers: dict[int, Future[int] | None] = dict.fromkeys(range(1, threads))
        self._pool = pool()

    def wake(self) -> None:
        if self._pool is not pool():  # this is a forked process
            self._workers, self._pool = dict.fromkeys(self._workers), pool()
        for rank, worker in self._workers.items():
            if worker is None or worker.done():
                self._workers[rank] = start(partial(self._run_worker, rank))

    def _run_worker(self, rank: int) -> int:
        return self._spin(self.board.address, rank)  # as a method, it keeps the board alive meanwhile


class WorkerPool:
    """Calls each stream's entry point as `(record, buffers, action, stream, first, stop)`, for its outcome."""

    def __init__(self, routines: Sequence[int], records: Sequence[int], threads: int) -> None:
        # Threads beyond the cores would spin while they wait for one another to be scheduled.
        threads, self.outcomes = min(threads, len(records), usable_cores()), np.zeros(len(records), np.int64)
        tables = {
            "routines": np.array(routines, np.int64),
            "records": np.array(records, np.int64),
            "outcomes": self.outcomes,
        }
        self._many_ticks = Partition(tables, threads, min(len(records), BLOCKS_A_THREAD * threads))
        # For a single tick, moving a stream to another core's cache would cost more than waiting for its own.
        self._one_tick = Partition(tables, threads, threads)

    def run_ticks(self, buffers: Record, action: int, first: int, stop: int) -> int:
        """Returns how many outcomes are negative. Such a stream is skipped until a job starts at tick 0 again."""
        partition = self._one_tick if stop - first == 1 else self._many_ticks
        partition.wake()
        return partition.run_job(partition.board.address, buffers.address, action, first, stop)
