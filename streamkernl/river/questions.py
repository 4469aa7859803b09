"""A question is one call of `predict_one`, as in River's `simulate_qa`. Its row is compared by a fingerprint."""

import math
import operator
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from streamkernl.models.blocks.columns import Features, as_cell

MOST_QUESTIONS = 16_384
MOST_VALUES = 2**21  # in all the questions that are kept
_NUMBERS = frozenset({float, int, bool})


@dataclass(eq=False)
class Question:
    features: Features
    state: np.ndarray | None = None  # the recurrent state after this row, if the state was following the questions
    answers: tuple[Any, Any] | None = None  # with memory and without, if both were worked out
    resemblance: int = 0  # to the rows that await a label: see `Alignment.recognise`

    @cached_property
    def key(self) -> float:
        """Prompt labels never need it, so it is not worked out sooner."""
        return fingerprint(self.features)

    def is_about(self, features: Features) -> bool:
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


def fingerprint(features: Features) -> float:
    """A weighted sum of the values. Unlike a hash, it moves only a little when a pipeline's scaler does."""
    if _NUMBERS.issuperset(map(type, features.values())):
        total = math.fsum(map(operator.mul, map(_code, features), features.values()))
        if total == total:
            return total
    cells = ((name, as_cell(value, name)) for name, value in features.items())
    return math.fsum(
        _code(name + cell) if isinstance(cell, str) else _code(name) * cell for name, cell in cells if cell == cell
    )
