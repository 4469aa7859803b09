"""The record of one `predict_one`, and how rows are compared."""

import math
import operator
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamkernl.models.blocks.columns import as_cell

MOST_QUESTIONS = 16_384
MOST_VALUES = 2**21  # in all the questions that are kept
_NUMBERS = frozenset({float, int, bool})


class Question(NamedTuple):
    features: Mapping[str, Any]
    key: float  # its `fingerprint`
    state: np.ndarray | None  # the recurrent state after this row, if the state was following the questions
    answers: tuple[Any, Any] | None  # with memory and without, if both were worked out
    resemblance: int  # to the rows that await a label: see `Alignment.recognise`

    def is_about(self, features: Mapping[str, Any]) -> bool:
        try:
            return self.features == features
        except (TypeError, ValueError):  # comparing `pd.NA` or an array gives no bool
            return False

    def capacity(self) -> int:
        """How many questions of this size may be kept."""
        size = len(self.features) + (0 if self.state is None else self.state.size)
        if self.answers is not None and isinstance(self.answers[0], dict):
            size += 2 * len(self.answers[0])
        return min(MOST_QUESTIONS, MOST_VALUES // (size + 1) + 1)


@lru_cache(4096)
def _code(text: str) -> float:
    return 1 + zlib.crc32(text.encode(errors="replace")) / 2**32


def fingerprint(features: Mapping[str, Any]) -> float:
    """A weighted sum of the values. Unlike a hash, it moves only a little when a pipeline's scaler does."""
    if _NUMBERS.issuperset(map(type, features.values())):
        total = math.fsum(map(operator.mul, map(_code, features), features.values()))
        if total == total:
            return total
    cells = ((name, as_cell(value, name)) for name, value in features.items())
    return math.fsum(
        _code(name + cell) if isinstance(cell, str) else _code(name) * cell for name, cell in cells if cell == cell
    )
