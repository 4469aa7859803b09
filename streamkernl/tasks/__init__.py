"""Synthetic streams with known floors, for trying and comparing learners.

Each task is seeded and endless. Iterate over it for `(x, y)` pairs, or `take` its first ticks as arrays:

>>> task = DelayLine(n_inputs=4, seed=1)
>>> X, Y = task.take(1000)
>>> X.shape, Y.shape
((1000, 4), (1000, 1))
>>> task.settings
{'n_inputs': 4, 'n_outputs': 1, 'loss': 'squared'}
"""

from streamkernl.tasks.adding import Adding
from streamkernl.tasks.delays import DelayedBernoulli, DelayLine
from streamkernl.tasks.stream import Block, Phase, Reader, Stream
from streamkernl.tasks.symbolic import AnBn, Copy, DelayedRecall
from streamkernl.tasks.task import Task
from streamkernl.tasks.teacher import SwitchingTeacher, Teacher

__all__ = [
    "Adding",
    "AnBn",
    "Block",
    "Copy",
    "DelayLine",
    "DelayedBernoulli",
    "DelayedRecall",
    "Phase",
    "Reader",
    "Stream",
    "SwitchingTeacher",
    "Task",
    "Teacher",
]
