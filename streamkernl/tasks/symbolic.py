"""Tasks whose inputs are symbols and whose targets are classes."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from streamkernl.tasks.stream import BLOCK_TICKS, Block, require_whole
from streamkernl.tasks.task import Task, entropy


@dataclass(frozen=True)
class SymbolTask(Task):
    """Inputs are one-hot rows or, with `symbols=True`, the symbols' indices."""

    symbols: bool = field(default=False, kw_only=True)
    n_symbols: ClassVar[int]
    n_classes: ClassVar[int]

    @property
    def settings(self) -> dict[str, Any]:
        settings = {"n_inputs": self.n_symbols, "n_outputs": self.n_classes, "loss": "cross_entropy"}
        return settings | {"symbols": True} if self.symbols else settings

    @abstractmethod
    def _trials(self, random: np.random.Generator) -> Block:
        """The symbols and the targets of some whole trials."""

    def blocks(self) -> Iterator[Block]:
        random = self._random()
        one_hot = np.eye(self.n_symbols, dtype=np.float32)
        while True:
            symbols, targets = self._trials(random)
            yield symbols if self.symbols else one_hot.take(symbols, axis=0), targets


@dataclass(frozen=True)
class AnBn(SymbolTask):
    """n a's, a newline, n b's, a newline, with n uniform in 1..longest. The target is the next symbol."""

    longest: int = 32
    n_symbols = n_classes = 3
    A, B, NEWLINE = range(3)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(1, longest=self.longest)

    @property
    def floor(self) -> float:
        # Only n is unpredictable, and a trial has longest + 3 ticks on average.
        return math.log(self.longest) / (self.longest + 3)

    @property
    def chance(self) -> float:
        newlines = 2 / (self.longest + 3)
        return entropy(newlines, (1 - newlines) / 2, (1 - newlines) / 2)

    def _trials(self, random: np.random.Generator) -> Block:
        n = random.integers(1, self.longest + 1, BLOCK_TICKS // self.longest + 1)
        once = np.ones_like(n)
        lines = np.tile([self.A, self.NEWLINE, self.B, self.NEWLINE], len(n))
        symbols = np.repeat(lines, np.column_stack([n, once, n, once]).ravel())
        return symbols, np.append(symbols[1:], self.A)


@dataclass(frozen=True)
class DelayedRecall(SymbolTask):
    """One of 4 cues, then distractors, then the query, `gap` to `2 * gap` ticks after the cue.

    The only label is the cue, at the query. The next cue follows at once.
    """

    gap: int = 100
    n_symbols, n_classes = 9, 4
    QUERY = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(1, gap=self.gap)

    @property
    def chance(self) -> float:
        return math.log(self.n_classes)

    def _trials(self, random: np.random.Generator) -> Block:
        gaps = random.integers(self.gap, 2 * self.gap + 1, BLOCK_TICKS // self.gap + 1)
        cues = random.integers(self.n_classes, size=len(gaps))
        queries = np.cumsum(gaps + 1) - 1
        symbols = random.integers(self.n_classes, self.QUERY, queries[-1] + 1)
        symbols[queries - gaps], symbols[queries] = cues, self.QUERY
        targets = np.full(len(symbols), np.nan, np.float32)
        targets[queries] = cues
        return symbols, targets


@dataclass(frozen=True)
class Copy(SymbolTask):
    """`length` random bits, `delay` blanks, a marker, then `length` blanks whose labels are the bits."""

    length: int = 8
    delay: int = 0
    n_symbols, n_classes = 4, 2
    BLANK, MARKER = 2, 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(1, length=self.length)
        require_whole(0, delay=self.delay)

    @property
    def chance(self) -> float:
        return math.log(2)

    def _trials(self, random: np.random.Generator) -> Block:
        ticks = 2 * self.length + self.delay + 1
        bits = random.integers(2, size=(BLOCK_TICKS // ticks + 1, self.length))
        symbols = np.full((len(bits), ticks), self.BLANK)
        symbols[:, : self.length], symbols[:, self.length + self.delay] = bits, self.MARKER
        targets = np.full(symbols.shape, np.nan, np.float32)
        targets[:, -self.length :] = bits
        return symbols.ravel(), targets.ravel()
