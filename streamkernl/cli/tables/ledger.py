"""A record of the rows that a checkpoint has learned, so that none is learned twice."""

import math
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from streamkernl.io.cells import moment
from streamkernl.io.rows import Row

MOST_PASSAGES = 400
TELLING_CHANGES = 16  # rows that vary this often do not agree with earlier ones by chance
MOST_HELD_ROWS = 1 << 16
ADVICE = "Give --rows-are new to learn every row, or --rows-are same to continue by counting rows"


def _is_marked(count: int) -> bool:
    return count <= 16 or count & (count - 1) == 0


@dataclass
class Passage:
    """Consecutive rows of one input, as checksums of their beginnings."""

    origin: str
    rows: int = 0
    changes: int = 0
    last: int = 0  # the last row's own checksum
    checksum: int = 0
    marks: dict[str, int] = field(default_factory=dict)

    def add(self, text: bytes) -> None:
        own = zlib.crc32(text)
        self.rows += 1
        self.changes += own != self.last
        self.last, self.checksum = own, zlib.crc32(text, self.checksum)
        if _is_marked(self.rows):
            self.marks[str(self.rows)] = self.checksum

    def extend(self, texts: list[bytes]) -> None:
        """As `add` for each, but quick where there is no mark to leave and no change worth counting."""
        start = 0
        while start < len(texts):
            if self.changes >= TELLING_CHANGES:
                unmarked = min(len(texts) - start, (1 << self.rows.bit_length()) - self.rows) - 1
                self.checksum = zlib.crc32(b"".join(texts[start : start + unmarked]), self.checksum)
                self.rows, start = self.rows + unmarked, start + unmarked
            self.add(texts[start])
            start += 1

    def begins_with(self, other: "Passage") -> bool:
        if other.rows >= self.rows:
            return (other.rows, other.checksum) == (self.rows, self.checksum)
        return not _is_marked(other.rows) or self.marks.get(str(other.rows)) == other.checksum


class _Queue:
    """Rows one at a time, with a way to put some back."""

    def __init__(self, blocks: Iterator[list[Row]]) -> None:
        self.blocks = blocks
        self.waiting: deque[Row] = deque()

    def __iter__(self) -> Iterator[Row]:
        while True:
            if not self.waiting:
                self.waiting.extend(next(self.blocks, ()))
            if not self.waiting:
                return
            yield self.waiting.popleft()

    def put_back(self, rows: list[Row]) -> None:
        self.waiting.extendleft(reversed(rows))


class Ledger:
    """Knows a row by its cells in `columns`. `origin` is the input's path, or empty for a pipe."""

    def __init__(self, columns: Sequence[int], time: int | None, origin: str, saved: Any = None) -> None:
        self._columns, self._time, self._origin = columns, time, origin
        self._passages = [Passage(**passage) for passage in saved["passages"]] if saved else []
        self._last_time: str = saved["last_time"] if saved else ""
        self._first_at_last_time: int = saved["first_at_last_time"] if saved else 0
        self._current = Passage(origin)
        self.skipped = 0

    def state(self) -> dict[str, Any]:
        return {
            "passages": [asdict(passage) for passage in self._passages],
            "last_time": self._last_time,
            "first_at_last_time": self._first_at_last_time,
        }

    def record(self, rows: list[Row]) -> None:
        columns = ([cells[index].strip() for _, cells in rows] for index in self._columns)
        texts = [("\t".join(cells) + "\n").encode() for cells in zip(*columns, strict=True)]
        self._current.extend(texts)
        if self._time is not None and (time := self._cell(rows[-1], self._time)) != self._last_time:
            first = len(rows) - 1
            while first and self._cell(rows[first - 1], self._time) == time:
                first -= 1
            self._last_time, self._first_at_last_time = time, zlib.crc32(texts[first])
        others = [passage for passage in self._passages if passage is not self._current]
        self._passages = [*others, self._current][-MOST_PASSAGES:]

    def unlearned(self, blocks: Iterator[list[Row]], rows_are: str | None) -> Iterator[list[Row]]:
        """The input without its leading rows that were learned before."""
        queue = _Queue(blocks)
        if self._passages and rows_are == "same":
            self._skip_by_count(queue)
        elif self._passages and rows_are is None:
            while passage := self._skip_passage(queue):
                self._current = passage
            if self._current is not self._passages[-1]:
                self._skip_overlap(queue)
        if queue.waiting:
            yield list(queue.waiting)
        yield from blocks

    @staticmethod
    def _cell(row: Row, index: int) -> str:
        return row[1][index].strip()

    def _text(self, row: Row) -> bytes:
        cells = row[1]
        return "\t".join([cells[index].strip() for index in self._columns]).encode() + b"\n"

    def _is_telling(self, passage: Passage) -> bool:
        """Whether to meet these rows again means that they are the same readings."""
        from_this_file = bool(self._origin) and passage.origin == self._origin
        return passage.changes >= TELLING_CHANGES or self._time is not None or from_this_file

    def _skip_passage(self, queue: _Queue) -> Passage | None:
        """If the queue begins with a learned passage, take that off it."""
        candidates = list(filter(self._is_telling, self._passages))
        seen, held, verified = Passage(""), [], 0
        for row in queue:
            seen.add(self._text(row))
            if not verified:
                held.append(row)
            candidates = [passage for passage in candidates if passage.begins_with(seen)]
            if not candidates and verified:
                raise ValueError(
                    f"the input begins with rows that the checkpoint has learned, but differs from them "
                    f"between lines {verified} and {row[0]}. {ADVICE}"
                )
            if not candidates:
                break
            if all(passage.rows == seen.rows for passage in candidates):
                self.skipped += seen.rows
                return candidates[-1]
            if _is_marked(seen.rows) and (seen.changes >= TELLING_CHANGES or seen.rows >= MOST_HELD_ROWS):
                verified = row[0]
        if verified or any(self._is_telling(replace(seen, origin=passage.origin)) for passage in candidates):
            self.skipped += seen.rows  # the input ended within the passage
        else:
            queue.put_back(held)
        return None

    def _skip_overlap(self, queue: _Queue) -> None:
        """If the input starts at a time that has passed, drop its rows up to the last one learned."""
        first, latest = next(iter(queue), None), moment(self._last_time)
        if first is None:
            return
        queue.put_back([first])
        if self._time is None or latest is None:
            return
        start = self._cell(first, self._time)
        repeats = zlib.crc32(self._text(first)) in (self._first_at_last_time, self._passages[-1].last)
        if self._moment(first) >= latest and not repeats:
            return
        for count, row in enumerate(queue, 1):
            if zlib.crc32(self._text(row)) == self._passages[-1].last:
                self.skipped += count
                self._current = Passage(self._origin)
                return
            if self._moment(row) > latest:
                break
        raise ValueError(
            f"line {first[0]} is from {start}, and the checkpoint has already learned up to {self._last_time}, "
            f"but its last row is not in this input. {ADVICE}"
        )

    def _moment(self, row: Row) -> float:
        found = None if self._time is None else moment(self._cell(row, self._time))
        return math.inf if found is None else found

    def _skip_by_count(self, queue: _Queue) -> None:
        expected = self._passages[-1].rows
        for row in queue:
            self._current.add(self._text(row))
            if self._current.rows == expected:
                self._passages[-1], self.skipped = self._current, expected
                return
        raise ValueError(f"--rows-are same: the checkpoint's last input had {expected:,} rows, and this has fewer")
