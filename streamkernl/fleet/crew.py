"""Threads that share out streams.

A live tick of a whole fleet can take less time than waking a thread. So after a job the helpers linger in
compiled code for a moment, where they see the next one at once. The caller works too, and can finish a job alone.
"""

import os
from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np

from streamkernl.engine.threads import pool
from streamkernl.jit import IndexMatrix, Indices, Record, Size, call, entry, subroutine, zeros
from streamkernl.jit.atomics import atomic_add, atomic_read, atomic_replace, give_way

PATIENCE = 2000  # turns that an idle helper waits, which is about a millisecond
BLOCKS_A_THREAD = 8


class Board(Record):
    routines: Indices  # [stream]: the address of its compiled entry point
    records: Indices  # [stream]: the address of its state
    outcomes: Indices  # [stream]
    threads: Size
    job: Indices  # the feed's address, the action, and the first and stop ticks
    posted: Indices  # the number of jobs so far
    finished: Indices  # the number of blocks done in all of them
    claims: IndexMatrix  # [block, 1]: the last job for which it was taken; a cache line each


@subroutine
def work(board: Board, rank: int, number: int) -> None:
    """Each thread starts on blocks of its own, whose state its cache still holds, and then helps the others."""
    blocks, streams, job = len(board.claims), len(board.records), board.job
    for turn in range(blocks):
        block = (rank * blocks // board.threads + turn) % blocks
        if atomic_read(board.claims[block]) < number and atomic_replace(board.claims[block], number - 1, number):
            for stream in range(block * streams // blocks, (block + 1) * streams // blocks):
                routine, record = board.routines[stream], board.records[stream]
                if job[2] == 0 or board.outcomes[stream] >= 0:
                    board.outcomes[stream] = call(routine, record, job[0], job[1], stream, job[2], job[3])
            atomic_add(board.finished, 1)


def lead(board: Board, feed: int, action: int, first: int, stop: int) -> int:
    board.job[:] = feed, action, first, stop
    number = atomic_add(board.posted, 1) + 1
    work(board, 0, number)
    while atomic_read(board.finished) < number * len(board.claims):
        give_way()
    faults = 0
    for stream in range(len(board.outcomes)):
        faults += board.outcomes[stream] < 0
    return faults


def linger(board: Board, rank: int) -> int:
    seen, idle = 0, 0
    while idle < PATIENCE:
        number = atomic_read(board.posted)
        if number == seen:
            idle += 1
            give_way()
        else:
            work(board, rank, number)
            seen, idle = number, 0
    return 0


class Crew:
    """Calls each stream's entry point as `(record, feed, action, stream, first, stop)`, which returns its outcome."""

    def __init__(self, routines: Sequence[int], records: Sequence[int], threads: int) -> None:
        threads = min(threads, len(records))
        self.board = Board(
            "float64",
            routines=np.array(routines, np.int64),
            records=np.array(records, np.int64),
            outcomes=np.zeros(len(records), np.int64),
            threads=threads,
            job=zeros(np.int64, 4),
            posted=zeros(np.int64, 1),
            finished=zeros(np.int64, 1),
            claims=zeros(np.int64, min(len(records), BLOCKS_A_THREAD * threads), 1),
        )
        self.outcomes = self.board.outcomes
        self._lead, self._linger = entry(lead, self.board, int, int, int, int).call, entry(linger, self.board, int).call
        self._helpers: dict[int, Future[int] | None] = dict.fromkeys(range(1, threads))
        self._process = os.getpid()

    def serve(self, feed: Record, action: int, first: int, stop: int) -> int:
        """Returns how many outcomes are negative. Such a stream sits out until a job starts at tick 0 again."""
        if self._helpers and self._process != os.getpid():
            self._helpers, self._process = dict.fromkeys(self._helpers), os.getpid()
        for rank, helper in self._helpers.items():
            if helper is None or helper.done():
                self._helpers[rank] = pool().submit(self._help, rank)
        return self._lead(self.board.address, feed.address, action, first, stop)

    def _help(self, rank: int) -> int:
        return self._linger(self.board.address, rank)  # as a method, it keeps the board alive meanwhile
