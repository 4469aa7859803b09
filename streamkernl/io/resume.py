"""Resume logs: what a checkpoint keeps of its input, so that a resumed run passes over what it has learned.

Each keeps a count, and enough of the content to tell the same input from another. They differ in how they can look:

    RowLog      rows of a table, which may come from a pipe, and so are compared as they arrive
    ByteLog     bytes of a file, which can be read and then rewound
    SeriesLog   values in memory, where the caller says at which row they start

The keys that `state` writes are part of the checkpoint format.
"""

import io
import math
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from streamkernl.io.cells import moment
from streamkernl.io.rows import Row

MOST_SEGMENTS = 400
DISTINCTIVE_CHANGES = 16  # rows that change this often cannot match learned ones by chance
MOST_HELD_ROWS = 1 << 16
REMEMBERED_VALUES = 32
ADVICE = "Give --rows-are new to learn every row, or --rows-are same to continue by counting rows"


def _is_marked(count: int) -> bool:
    """Whether the checksum of the first `count` rows is kept: for the first 16, and then for each power of two."""
    return count <= 16 or count & (count - 1) == 0


@dataclass
class _Segment:
    """Checksums of consecutive rows of one input. The names of its fields are stored in checkpoints."""

    origin: str
    rows: int = 0
    changes: int = 0  # rows that differ from the one before, counted until there are enough to be distinctive
    last: int = 0  # the last row's own checksum
    checksum: int = 0  # of all its rows
    marks: dict[str, int] = field(default_factory=dict)  # by a marked number of rows: their checksum

    def add(self, text: bytes) -> None:
        own = zlib.crc32(text)
        self.rows += 1
        self.changes = min(self.changes + (own != self.last), DISTINCTIVE_CHANGES)
        self.last, self.checksum = own, zlib.crc32(text, self.checksum)
        if _is_marked(self.rows):
            self.marks[str(self.rows)] = self.checksum

    def extend(self, texts: list[bytes]) -> None:
        """As `add` for each. Once the segment is distinctive, the rows between two marks are summed in one call."""
        start = 0
        while start < len(texts):
            if self.changes >= DISTINCTIVE_CHANGES:
                unmarked = min(len(texts) - start, (1 << self.rows.bit_length()) - self.rows) - 1
                self.checksum = zlib.crc32(b"".join(texts[start : start + unmarked]), self.checksum)
                self.rows, start = self.rows + unmarked, start + unmarked
            self.add(texts[start])
            start += 1

    def begins_with(self, other: "_Segment") -> bool:
        if other.rows >= self.rows:
            return (other.rows, other.checksum) == (self.rows, self.checksum)
        return not _is_marked(other.rows) or self.marks.get(str(other.rows)) == other.checksum


class _RowQueue:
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


class RowLog:
    """Recognises a row by its cells in `columns`. `origin` is the input's path, or empty for a pipe."""

    def __init__(
        self, columns: Sequence[int], time: int | None, origin: str, saved: dict[str, Any] | None = None
    ) -> None:
        self._columns, self._time, self._origin = columns, time, origin
        self._segments = [_Segment(**segment) for segment in saved["passages"]] if saved else []
        self._last_time: str = saved["last_time"] if saved else ""
        self._first_at_last_time: int = saved["first_at_last_time"] if saved else 0
        self._current = _Segment(origin)
        self.skipped = 0

    def state(self) -> dict[str, Any]:
        return {
            "passages": [asdict(segment) for segment in self._segments],
            "last_time": self._last_time,
            "first_at_last_time": self._first_at_last_time,
        }

    def record(self, rows: list[Row]) -> None:
        columns = ([cells[index].strip() for _, cells in rows] for index in self._columns)
        texts = [("\t".join(cells) + "\n").encode() for cells in zip(*columns, strict=True)]
        self._current.extend(texts)
        if self._time is not None:
            time, first = self._cell(rows[-1], self._time), len(rows) - 1
            while first and self._cell(rows[first - 1], self._time) == time:
                first -= 1
            if first or time != self._last_time:
                self._last_time, self._first_at_last_time = time, zlib.crc32(texts[first])
        others = [segment for segment in self._segments if segment is not self._current]
        self._segments = [*others, self._current][-MOST_SEGMENTS:]

    def unlearned(self, blocks: Iterator[list[Row]], rows_are: str | None) -> Iterator[list[Row]]:
        """The input without its leading rows that were learned before."""
        queue = _RowQueue(blocks)
        if self._segments and rows_are == "same":
            self._skip_by_count(queue)
        elif self._segments and rows_are is None:
            while segment := self._skip_segment(queue):
                self._current = segment
            if self._current is not self._segments[-1]:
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

    def _is_distinctive(self, segment: _Segment) -> bool:
        """Whether matching rows must be the same readings. A constant series could match by chance."""
        from_this_file = bool(self._origin) and segment.origin == self._origin
        return segment.changes >= DISTINCTIVE_CHANGES or self._time is not None or from_this_file

    def _skip_segment(self, queue: _RowQueue) -> _Segment | None:
        """If the queue begins with a learned segment, take that off it."""
        candidates = list(filter(self._is_distinctive, self._segments))
        seen, held, verified = _Segment(""), [], 0
        for row in queue:
            seen.add(self._text(row))
            if not verified:
                held.append(row)
            candidates = [segment for segment in candidates if segment.begins_with(seen)]
            if not candidates and verified:
                raise ValueError(
                    f"the input begins with rows that the checkpoint has learned, but differs from them "
                    f"between lines {verified} and {row[0]}. {ADVICE}"
                )
            if not candidates:
                break
            if all(segment.rows == seen.rows for segment in candidates):
                self.skipped += seen.rows
                return candidates[-1]
            if _is_marked(seen.rows) and (seen.changes >= DISTINCTIVE_CHANGES or seen.rows >= MOST_HELD_ROWS):
                verified = row[0]
        if verified or any(self._is_distinctive(replace(seen, origin=segment.origin)) for segment in candidates):
            self.skipped += seen.rows  # the input ended within the segment
        else:
            queue.put_back(held)
        return None

    def _skip_overlap(self, queue: _RowQueue) -> None:
        """If the input starts at a time that has passed, drop its rows up to the last one learned."""
        first, latest = next(iter(queue), None), moment(self._last_time)
        if first is None:
            return
        queue.put_back([first])
        if self._time is None or latest is None:
            return
        start = self._cell(first, self._time)
        repeats = zlib.crc32(self._text(first)) in (self._first_at_last_time, self._segments[-1].last)
        if self._moment(first) >= latest and not repeats:
            return
        for count, row in enumerate(queue, 1):
            if zlib.crc32(self._text(row)) == self._segments[-1].last:
                self.skipped += count
                self._current = _Segment(self._origin)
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

    def _skip_by_count(self, queue: _RowQueue) -> None:
        expected = self._segments[-1].rows
        for row in queue:
            self._current.add(self._text(row))
            if self._current.rows == expected:
                self._segments[-1], self.skipped = self._current, expected
                return
        raise ValueError(f"--rows-are same: the checkpoint's last input had {expected:,} rows, and this has fewer")


@dataclass(frozen=True)
class ByteLog:
    """The bytes that were learned since the last file began."""

    length: int = 0
    checksum: int = 0

    def extended(self, data: bytes) -> "ByteLog":
        return ByteLog(self.length + len(data), zlib.crc32(data, self.checksum))

    def skip(self, file: io.BufferedIOBase) -> bool:
        """If the file begins with the learned bytes, move past them and return True. Otherwise leave it as it was."""
        if not file.seekable():
            return False
        start, seen = file.tell(), ByteLog()
        while block := file.read(min(self.length - seen.length, 1 << 20)):
            seen = seen.extended(block)
        if seen != self:
            file.seek(start)
        return seen == self


class SeriesLog:
    """How many values of a series were learned, and the latest of them."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        self.rows: int = saved["rows"] if saved else 0
        self._latest: list[float] = saved["latest"] if saved else []

    def state(self) -> dict[str, Any]:
        return {"rows": self.rows, "latest": self._latest}

    def record(self, values: np.ndarray) -> None:
        self.rows += len(values)
        self._latest = [*self._latest, *values[-REMEMBERED_VALUES:].tolist()][-REMEMBERED_VALUES:]

    def first_unlearned(self, values: np.ndarray, start: int, name: str) -> int:
        """An index into `values`, which are the series `name` from row `start` on. Refuses another series."""
        index = self.rows - start
        if index < 0:
            raise ValueError(f"{name} starts at row {start}, but {self.rows} rows are learned")
        latest = np.array(self._latest[-index:] if index else [], float)
        if not np.array_equal(values[index - len(latest) : index], latest, equal_nan=True):
            raise ValueError(
                f"{name} does not hold the {self.rows} rows that its checkpoint has learned. "
                f"If it holds only those that follow, give start={self.rows}"
            )
        return index
