"""Notices a table that runs back in time. Many exports begin with the newest row, and would be forecast backwards."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from streamkernl.io.cells import date

FALLING_DATES = 8  # this many in a row do not run backwards by chance
MOST_ROWS_CHECKED = 1000


class ReversedRows(ValueError):
    """It shows the earlier rows to have been wrong too, so what was learned from them must not be saved."""


class OrderCheck(NamedTuple):
    """Follows the dates of the table's first key, for as long as none is later than the one before."""

    rows: int = 0
    key: str = ""
    earliest: float = math.inf
    dates: tuple[str, ...] = ()

    def after(self, times: Iterable[str], keys: Iterable[str]) -> "OrderCheck | None":
        """The check after some more rows, or None once their order is no longer in doubt."""
        check = self
        for text, key in zip(times, keys, strict=False):
            check = check._replace(rows=check.rows + 1, key=check.key if check.rows else key)
            time = date(text) if key == check.key else None
            if check.rows > MOST_ROWS_CHECKED or (time is not None and time > check.earliest):
                return None
            if time is not None and time < check.earliest:
                check = check._replace(earliest=time, dates=(*check.dates, text))
            if len(check.dates) == FALLING_DATES:
                raise ReversedRows(f"the rows run back in time, from {check.dates[0]}; put the oldest first")
        return check
