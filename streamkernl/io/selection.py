"""The columns that a command works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamkernl.io.layout import Layout, loose
from streamkernl.limits import MOST_FEATURES


class ColumnNames(NamedTuple):
    """Columns as the user gave them, by name or by position."""

    target: str | None
    time: str | None
    by: str | None
    features: Sequence[str]
    known: Sequence[str]
    categorical: Sequence[str]


@dataclass(frozen=True)
class Selection:
    """Indices of columns. Features are keyed by `loose` names, so a later file may differ in case or spacing."""

    target: int
    time: int | None
    by: int | None
    features: dict[str, int]
    known: list[str]
    categorical: list[int]

    @classmethod
    def of(cls, layout: Layout, given: ColumnNames, all_by_default: bool, last_time: str) -> "Selection":
        """`last_time` names the checkpoint's time column, for an input with no row in which to find a date."""
        by, time, target = (
            None if name is None else layout.find(name) for name in (given.by, given.time, given.target)
        )
        features, known, categorical = (
            _find_all(layout, names) for names in (given.features, given.known, given.categorical)
        )
        if time is None and not layout.first_row and last_time in layout.indices:
            time = layout.indices[last_time][0]
        taken = {by, target, *features, *known, *categorical}
        time = layout.time_column(taken) if time is None else time
        target = layout.only_numeric_column({time, *taken}) if target is None else target
        if all_by_default and not features:
            features = [index for index in range(len(layout.names)) if index not in (target, time)]
        chosen = sorted({*features, *known, *categorical})
        if target in (by, *chosen):
            raise ValueError(f"{layout.names[target]!r} is the target, so it cannot also be a feature or the key")
        if len(chosen) > MOST_FEATURES:
            raise ValueError(
                f"there are {len(chosen):,} features, and the limit is {MOST_FEATURES:,}; choose fewer with --features"
            )
        by_name = dict(sorted((loose(layout.names[index]), index) for index in chosen))
        if len(by_name) < len(chosen):
            twin = next(index for index in chosen if by_name[loose(layout.names[index])] != index)
            raise ValueError(f"two features are called {layout.names[twin]!r}; rename one, or choose with --features")
        known_names = sorted({loose(layout.names[index]) for index in known})
        return cls(target, time, by, by_name, known_names, categorical)

    @property
    def copied(self) -> list[int]:
        return [index for index in (self.time, self.by) if index is not None]

    @property
    def read(self) -> list[int]:
        return [self.target, *self.features.values()]


def _find_all(layout: Layout, given: Sequence[str]) -> list[int]:
    """Names may be separated by spaces or by commas, unless a column's own name has the comma."""
    parts = (part for text in given for part in ([text] if loose(text) in layout.indices else text.split(",")))
    found = [layout.find(part) for part in parts if part.strip()]
    if given and not found:
        raise ValueError(f"{given[0]!r} names no column")
    return found
