"""A table's rows, in blocks of whatever has arrived, and their cells as values."""

import csv
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, filterfalse, islice
from typing import Any, NamedTuple

from streamkernl.csvio import cells
from streamkernl.csvio.cells import BadCell, Numbers
from streamkernl.csvio.layout import Format, find_layout
from streamkernl.csvio.lines import LONGEST_ROW, line_blocks

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
_SUMMARY_WORDS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})
MOST_WARNINGS = 10


class Batch(NamedTuple):
    rows: list[Row]
    columns: dict[int, Any]  # by index: an array of numbers, or a list of categories

    def texts(self, index: int) -> list[str]:
        return [cells.text(row[index]) for _, row in self.rows]

    def halves(self) -> Iterator["Batch"]:
        middle = len(self.rows) // 2
        for part in (slice(middle), slice(middle, None)):
            yield Batch(self.rows[part], {index: column[part] for index, column in self.columns.items()})


class Table:
    """Reads as far as the first row of data when it is made. `target` helps it to find the header."""

    def __init__(self, read: Callable[[int], bytes], target: str | None, form: Format) -> None:
        blocks = line_blocks(read, form.encoding)
        seen: list[str] = []

        def remembered() -> Iterator[str]:
            for block in blocks:
                seen.extend(block)
                yield from block

        self.layout = find_layout(remembered(), target, form)
        self.names = self.layout.names
        self.is_numeric: dict[int, bool] = {}  # a column's first values decide, unless it is set here
        self.bad_cells = 0
        self._voted: set[int] = set()
        self._blocks = chain([seen[self.layout.first_line - 1 :]], blocks)
        self._skip_bad_cells = form.skip_bad_cells
        # Spreadsheets write semicolons where the comma is the decimal mark and the point groups thousands.
        self._numbers = Numbers(form.decimal, doubt_points=self.layout.separator == ";")

    def rows(self) -> Iterator[list[Row]]:
        """The rows of data, without empty rows and repeats of the header."""
        line, lines = self.layout.first_line, []
        for block in self._blocks:
            lines += block
            rows, used = self._split(lines, line)
            line, lines = line + used, lines[used:]
            if sum(map(len, lines)) > LONGEST_ROW:
                break
            if rows := self._without_filler(rows):
                if self._skip_bad_cells:  # now, so that a row looks the same whether or not it is converted
                    self._check_shapes(rows)
                yield rows
        if lines:
            raise ValueError(f"line {line}: a quote is never closed")

    def _split(self, lines: list[str], first: int) -> tuple[list[Row], int]:
        """The whole rows in `lines`, and how many lines they take."""
        # A last, empty line comes out as a row of its own unless a quote is still open.
        reader = csv.reader([*lines, "\n"], delimiter=self.layout.separator, skipinitialspace=True)
        rows, used = [], 0
        try:
            for row in reader:
                rows.append((first + used, row))
                used = reader.line_num
        except csv.Error as error:
            raise ValueError(f"line {first + used}: {error}; is a quote left open?") from None
        used = rows.pop()[0] - first
        if len(self.names) == 1:  # here `""` is a missing value, and the reader gives spaces as the same
            rows = [row for row in rows if lines[row[0] - first].strip()]
        return rows, used

    def _without_filler(self, rows: list[Row]) -> list[Row]:
        header, alone = self.layout.header, len(self.names) == 1
        return [row for row in rows if row[1] != header and (alone or "".join(row[1]).strip())]

    def batches(self, blocks: Iterator[list[Row]], wanted: Sequence[int]) -> Iterator[Batch]:
        """The values of the `wanted` columns. The rows before a bad one are given before it is refused."""
        for rows in blocks:
            refusal = None
            while rows:
                try:
                    batch = self._convert(rows, wanted)
                except BadCell as bad:
                    refusal = ValueError(f"line {rows[bad.index][0]}{bad}")
                    rows = rows[: bad.index]
                else:
                    yield batch
                    break
            if refusal:
                raise refusal

    def _convert(self, rows: list[Row], wanted: Sequence[int]) -> Batch:
        self._check_shapes(rows)
        texts = {index: [row[index] for _, row in rows] for index in wanted}
        for index, column in texts.items():
            if index not in self.is_numeric:
                self._classify(index, column)
        self._numbers.settle(chain.from_iterable(texts[index] for index in wanted if self.is_numeric.get(index)))
        return Batch(rows, {index: self._values(rows, index, column) for index, column in texts.items()})

    def _values(self, rows: list[Row], index: int, column: list[str]) -> Any:
        if index not in self.is_numeric:
            return [None] * len(column)
        if not self.is_numeric[index]:
            return cells.categories(column)
        place = f", column {index + 1}" + (f" ({self.names[index][:40]})" if self.layout.header else "")
        hint = ". If the column holds categories, name it in --categorical" if index in self._voted else ""
        return self._numbers.column(column, lambda bad: self._report(rows, bad.index, f"{place}: {bad}{hint}"))

    def _classify(self, index: int, column: list[str]) -> None:
        """The first values vote, so that a stray word among numbers is reported and not learned."""
        if filled := list(islice(filterfalse(cells.is_missing, column), 100)):
            numbers = sum(map(cells.is_like_a_number, filled))
            self.is_numeric[index] = 2 * numbers >= len(filled)
            self._voted.add(index)

    def _check_shapes(self, rows: list[Row]) -> None:
        width = len(self.names)
        counted = any(map(str.isdigit, self.layout.first_row[0]))
        for position, (_, row) in enumerate(rows):
            if len(row) < width or (len(row) > width and "".join(row[width:]).strip()):
                hint = "; decimal commas need another separator" if len(row) > width else ""
                reason = f"({self.layout.separator.join(row)[:60]!r}) has {len(row)} cells, and the table has {width}"
                reason += hint if self.layout.separator == "," else ""
            elif counted and row[0][:1].isalpha() and row[0].strip(" :").lower() in _SUMMARY_WORDS:
                reason = f"is a row of totals ({row[0].strip()!r}), not of data"
            else:
                continue
            self._report(rows, position, f" {reason}")
            row[:] = [""] * width

    def _report(self, rows: list[Row], position: int, problem: str) -> None:
        if not self._skip_bad_cells:
            raise BadCell(position, f"{problem}. To read such cells as missing, give --skip-bad-cells")
        self.bad_cells += 1
        if self.bad_cells <= MOST_WARNINGS:
            print(f"line {rows[position][0]}{problem}; read as missing", file=sys.stderr)
