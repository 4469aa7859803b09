"""From the text of a cell to a number, a category or a missing value."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

import numpy as np

from streamkernl.limits import LARGEST_VALUE

MISSING_TEXT = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "\\n", "?"})
# These are fair names for a category, so they mean "missing" only among numbers.
MISSING_NUMBER = MISSING_TEXT | {"none", "nil", "missing", "n.a.", "-", "--", "\u2013", "\u2014", ".", ".."}

_GROUP_MARKS = {".": ",' \u00a0\u202f", ",": ".' \u00a0\u202f"}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{groups}])\d{{3}}(\2\d{{3}})*)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, groups in _GROUP_MARKS.items()
}
_TO_PYTHON = {mark: str.maketrans(mark, ".", groups) for mark, groups in _GROUP_MARKS.items()}


class BadCell(Exception):
    """The cell at `index` of a column cannot be read."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


def _read(cell: str, mark: str) -> float | None:
    cell = cell.strip().replace("\u2212", "-")
    return float(cell.translate(_TO_PYTHON[mark])) if _NUMBER[mark].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    return _read(cell, ".") is not None or _read(cell, ",") is not None


def is_like_a_number(cell: str) -> bool:
    """Whether it is a number, or was probably meant as one, as `$12` and `12 kg` were."""
    return is_number(cell) or bool(re.match(r"\s*[-+(<>~$\u20ac\u00a3]*\s*\d", cell))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_NUMBER


def text(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def categories(cells: Iterable[str]) -> list[str | None]:
    return [None if name.lower() in MISSING_TEXT else name for name in map(text, cells)]


def date(cell: str) -> float | None:
    """The seconds of an ISO date. Other spellings of a date have no sure order."""
    try:
        time = datetime.fromisoformat(cell.strip())
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def moment(cell: str) -> float | None:
    """The place in time of a number or an ISO date."""
    number = _read(cell, ".")
    return date(cell) if number is None else number


class Numbers:
    """Reads the numbers of one file, whose decimal mark is given or else shown by the first clear number.

    Until then `1,234` is refused as ambiguous, and so is `1.234` if `doubt_points` is set.
    """

    def __init__(self, mark: str | None, doubt_points: bool) -> None:
        self.mark = mark
        self._doubt_points = doubt_points

    def settle(self, cells: Iterable[str]) -> None:
        if self.mark is not None:
            return
        for cell in cells:
            if "." in cell or "," in cell:
                fitting = [mark for mark in ".," if _read(cell, mark) is not None]
                if len(fitting) == 1:
                    self.mark = fitting[0]
                    return

    def column(self, cells: Sequence[str], on_bad: Callable[[BadCell], None]) -> np.ndarray:
        """The cells' values, with NaN where one is missing, or where `on_bad` lets a bad one pass."""
        joined = "".join(cells)
        if "_" not in joined and ("." not in joined or self._trusts_points()):
            try:
                values = np.fromiter(map(float, cells), float, len(cells))
                if not (np.abs(values) > LARGEST_VALUE).any():
                    return values
            except ValueError:
                pass
        values = np.full(len(cells), math.nan)
        for index, cell in enumerate(cells):
            try:
                values[index] = self._value(cell)
            except ValueError as reason:
                on_bad(BadCell(index, f"{cell.strip()[:40]!r} {reason}"))
        return values

    def _trusts_points(self) -> bool:
        return self.mark == "." or (self.mark is None and not self._doubt_points)

    def _value(self, cell: str) -> float:
        value = _read(cell, self.mark or ".")
        if value is None:
            if is_missing(cell):
                return math.nan
            if is_number(cell):
                raise ValueError(
                    f"does not fit the decimal mark {self.mark!r}; write decimal commas or decimal points "
                    "throughout, and say which with --decimal"
                )
            raise ValueError("is not a number")
        if self.mark is None and ("," in cell or ("." in cell and self._doubt_points)):
            raise ValueError(
                "is ambiguous: give --decimal , if the file has decimal commas, or --decimal . if it has decimal points"
            )
        if abs(value) > LARGEST_VALUE:
            raise ValueError(f"is beyond the limit of {LARGEST_VALUE:g}")
        return value
