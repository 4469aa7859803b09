"""The classes of a predictor: which labels may be one, their indices, and their form in a checkpoint."""

import math
from collections.abc import Hashable, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from streamkernl.models.blocks.columns import as_cell

Classes = dict[Hashable, int]  # each class's index, in the order in which they came
_EXACT_NUMBERS: dict[str, type] = {"Decimal": Decimal, "Fraction": Fraction}  # JSON has no form for these
_KINDS = (str, int, float, *_EXACT_NUMBERS.values())


def with_labels(
    known: Classes, labels: Iterable[Any], most: int, what: str, first: int = 0
) -> tuple[Classes, list[float]]:
    """`known` plus any new labels, and each label's index or NaN. If none is new, it returns `known` itself."""
    classes, codes = dict(known), []
    for row, label in enumerate(labels, first):
        cell = label if type(label) is str else as_cell(label, f"{what} at row {row}")
        if cell != cell:
            codes.append(math.nan)
            continue
        plain = label.item() if isinstance(label, np.generic | np.ndarray) else label
        if not isinstance(plain, _KINDS):
            raise ValueError(f"{what} at row {row} is a {type(plain).__name__}, which a checkpoint cannot hold")
        codes.append(classes.setdefault(plain, len(classes)))
        if len(classes) > most:
            raise ValueError(f"{what} at row {row} is {label!r:.80}, one class more than max_classes={most} allows")
    return classes if len(classes) > len(known) else known, codes


def to_json(label: Hashable) -> Any:
    return next(({name: str(label)} for name, kind in _EXACT_NUMBERS.items() if isinstance(label, kind)), label)


def from_json(label: Any) -> Any:
    if isinstance(label, dict) and len(label) == 1:
        return next((kind(label[name]) for name, kind in _EXACT_NUMBERS.items() if name in label), label)
    return label
