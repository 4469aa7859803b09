"""Infers from a column of labels whether the task is regression or classification."""

from collections import Counter
from collections.abc import Iterable
from itertools import filterfalse, tee
from typing import NamedTuple

from streamkernl.io.cells import is_like_a_number, is_missing, number
from streamkernl.io.kinds import mostly_numbers

CLASS_CODES = ({0, 1}, {-1, 1}, {1, 2})  # the usual ways to write two classes as numbers
# Counts and amounts may also begin with such numbers, so wait for this many labels, and this many of each code.
LEAST_LABELS, LEAST_OF_EACH = 50, 5


class InferredTask(NamedTuple):
    task: str | None  # None if the labels do not tell
    codes: list[float]  # the numbers that stand for classes, if there are any


def infer_task(cells: Iterable[str]) -> InferredTask:
    """Words, or one pair of `CLASS_CODES`, mean classification. It reads no further than it must."""
    labels, voters = tee(filterfalse(is_missing, cells))
    counts: Counter[float] = Counter()
    has_voted = False
    for label in labels:
        if not is_like_a_number(label):
            if not counts or not (has_voted or mostly_numbers(voters)):
                return InferredTask("classification", [])
            has_voted = True  # it is a stray word, which is reported when its row is read
            continue
        value = number(label)
        if value is None or not any({value, *counts} <= codes for codes in CLASS_CODES):
            return InferredTask("regression", [])
        counts[value] += 1
        if len(counts) == 2 and counts.total() >= LEAST_LABELS and min(counts.values()) >= LEAST_OF_EACH:
            break
    return InferredTask("classification" if len(counts) == 2 else None, sorted(counts))
