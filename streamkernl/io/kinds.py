"""Whether each column holds numbers or categories."""

from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse

from streamkernl.io.cells import is_like_a_number, is_missing
from streamkernl.io.rows import Row

VOTES = 100


def mostly_numbers(cells: Iterable[str], numbers: int = 0, words: int = 0) -> bool:
    """Whether numbers make up half of the first 100 values, given the counts of `numbers` and `words` so far.

    It reads no further than it must.
    """
    values = filterfalse(is_missing, cells)
    while not _is_decided(numbers, words) and (value := next(values, None)) is not None:
        if is_like_a_number(value):
            numbers += 1
        else:
            words += 1
    return numbers >= words


def _is_decided(numbers: int, words: int) -> bool:
    return 2 * numbers >= VOTES or 2 * words > VOTES


class Kinds:
    """A column takes the kind of its first value, so that a live row need not wait for later ones.

    If one of its first values is of the other kind, the majority decides, and not one stray word or code.
    """

    def __init__(self, is_numeric: dict[int, bool], columns: Iterable[int], may_change: bool) -> None:
        """Fills in `is_numeric` for those of `columns` that it lacks."""
        self._is_numeric, self._may_change = is_numeric, may_change
        # The columns whose kind is not final, and how many values each has had.
        self.undecided = {index: 0 for index in columns if index not in is_numeric}

    def stop_changes(self) -> None:
        """Make each kind final once it is set."""
        self._may_change = False
        self.undecided = {index: 0 for index in self.undecided if index not in self._is_numeric}

    def could_change(self, cells: list[str]) -> bool:
        """Whether this row could set or change a kind."""
        return any(is_number != self._is_numeric.get(index) for index, is_number in self._values(cells))

    def observe(self, cells: list[str], ahead: Callable[[], Iterator[Row]]) -> bool:
        """Take in the next row, with which `ahead()` begins. Returns whether a kind has changed."""
        has_changed = False
        for index, is_number in self._values(cells):
            was_numeric, count = self._is_numeric.setdefault(index, is_number), self.undecided[index]
            if is_number != was_numeric:
                column = (row[index] for _, row in ahead())
                self._is_numeric[index] = mostly_numbers(column, *((count, 0) if was_numeric else (0, count)))
                has_changed |= self._is_numeric[index] != was_numeric
            self.undecided[index] += 1
            if is_number != was_numeric or not self._may_change or 2 * self.undecided[index] > VOTES:
                del self.undecided[index]
        return has_changed

    def _values(self, cells: list[str]) -> list[tuple[int, bool]]:
        return [(index, is_like_a_number(cells[index])) for index in self.undecided if not is_missing(cells[index])]
