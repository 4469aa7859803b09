"""Checks on the names in `known`. Features may come and go, so one that is absent is not always a mistake."""

import re
from collections.abc import Collection


def as_names(what: str, names: object) -> tuple[str, ...]:
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{what} must be a list of names, not {names!r}")
    return tuple(sorted(names))


def check_known(known: Collection[str], seen: Collection[str], given: Collection[object], is_complete: bool) -> None:
    """Refuse new features if a known name that has never come seems to be meant for one of them.

    That is so if the two differ only in case or spacing, or if `given` `is_complete`, as a table's header is.
    """
    for name in known:
        if name in seen or name in given:
            continue
        new = [other for other in given if other not in seen and isinstance(other, str)]
        alike = [other for other in new if other not in known and _letters(other) == _letters(name)]
        if alike or (new and is_complete):
            hint = f"did you mean {alike[0]!r}? " if alike else ""
            raise ValueError(
                f"known names {name!r}, but the features are {list(given)!r:.200}: {hint}"
                f"if {name!r} comes only later, give it as missing until then"
            )


def _letters(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).casefold()
