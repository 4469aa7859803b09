"""Tables for people to read, as Markdown or as plain aligned text."""

from collections.abc import Container, Iterable, Sequence
from typing import Literal


def markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def format_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]] = (),
    *,
    style: Literal["markdown", "compact", "plain"] = "markdown",
    right: Container[int] = (),
) -> str:
    """The columns numbered in `right` are aligned to the right.

    "compact" is Markdown without padding, so `markdown_row` can add rows to it as they are worked out.

    >>> print(format_table(["rule", "ticks"], [["KeRNL", "12"]], right=[1]))
    | rule  | ticks |
    | ----- | ----: |
    | KeRNL |    12 |
    >>> print(format_table(["rule", "ticks"], [["KeRNL", "12"]], style="plain", right=[1]))
    rule   ticks
    KeRNL     12
    """
    lines = [header, *rows]
    widths = [0 if style == "compact" else max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    padded = [
        [(str.rjust if k in right else str.ljust)(cell, widths[k]) for k, cell in enumerate(line)] for line in lines
    ]
    if style == "plain":
        return "\n".join(map("  ".join, padded))
    rule = [("---:" if k in right else "---").rjust(width, "-") for k, width in enumerate(widths)]
    return "\n".join(map(markdown_row, [padded[0], rule, *padded[1:]]))
