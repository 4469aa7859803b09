"""`TextModel`: a recurrent network that predicts each byte of a text, and then learns from it."""

import dataclasses
import io
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamkernl.cells import LSTM, Cell
from streamkernl.checkpoint import Arrays, Model, take
from streamkernl.io.pipes import read_some
from streamkernl.learner.online import OnlineLearner
from streamkernl.optimizers import Adam, Optimizer
from streamkernl.rules import TBPTT, Rule
from streamkernl.settings import check_kind, check_number, check_whole

DEFAULT_CELL = LSTM(384, memory=4)
DEFAULT_RULE = TBPTT(16)
INPUT_DEVIATION = 1.5  # one symbol alone must be able to open and shut a gate
BLOCK = 4096  # bytes a call to the learner, which returns 256 probabilities for each
LONGEST_SAMPLE = 100_000_000
Bytes = bytes | bytearray | memoryview


def suited_optimizer(cells: Sequence[Cell], rule: Rule) -> Adam:
    """In one pass, large early steps that shrink with the root of time do best.

    Wider and deeper networks need smaller ones, and so do rules that update more often.
    """
    for cell in cells:
        check_kind("cell", cell, Cell, "sk.LSTM(64)")
    check_kind("rule", rule, Rule, "sk.KeRNL()")
    share = min(rule.ticks_per_update() / DEFAULT_RULE.window, 1)
    units = max(cell.units for cell in cells)
    has_memory_cells = all(len(cell.variables) > 1 for cell in cells)
    rate = (0.4 if has_memory_cells else 0.1) / math.sqrt(max(units, 64)) / len(cells)
    return Adam(rate * share**0.75, decay=0.1 * share**0.5, momentum=0.5**share)


class TextModel(Model):
    """Learns any bytes in one pass and in flat memory, starting from random weights.

    `cell` is a cell or a list of them, as for `OnlineLearner`. The default optimizer suits the cell and the rule.

    >>> import streamkernl as sk
    >>> model = sk.TextModel(sk.LSTM(32, memory=4))
    >>> bits = model.learn(b"to be, or not to be: " * 500)
    >>> bool(bits[-100:].mean() < 0.1)
    True
    >>> model.sample(12, prime=b"to be, or", temperature=0)
    b' not to be: '
    """

    learner: OnlineLearner

    def __init__(
        self,
        cell: Cell | Sequence[Cell] = DEFAULT_CELL,
        *,
        rule: Rule = DEFAULT_RULE,
        optimizer: Optimizer | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        cells: Any = cell if isinstance(cell, list | tuple) else [cell]
        if optimizer is None and cells:
            optimizer = suited_optimizer(cells, rule)
        self.learner = OnlineLearner(
            cell,
            256,
            256,
            rule=rule,
            optimizer=optimizer,
            loss="cross_entropy",
            seed=seed,
            symbols=True,
            standardize=False,
        )
        weights = self.learner.weights["layer0.input"]
        drawn = np.random.default_rng([seed, 1]).normal(0, INPUT_DEVIATION, weights.shape)
        self.learner.set_weights({"layer0.input": np.where(weights.any(axis=1, keepdims=True), drawn, 0)})
        self._place = Place()

    @property
    def t(self) -> int:
        """The bytes learned so far."""
        return self.learner.t

    def learn(self, data: Bytes) -> np.ndarray:
        """The cost in bits of each byte, predicted before it was seen. The text goes on from the last call.

        After Ctrl-C the model stands at a whole byte, and `t` says which.
        """
        text = _as_array(data, "data")
        bits = np.empty(len(text))
        with self._lock:
            for first in range(0, len(text), BLOCK):
                block, place = text[first : first + BLOCK].copy(), self._place
                self._reading = place, self.t, block
                bits[first : first + BLOCK] = self.learner.run(place.inputs_for(block), block).losses
        bits /= math.log(2)
        return bits

    def learn_file(self, file: io.BufferedIOBase, *, again: bool = False) -> Iterator[np.ndarray]:
        """Learn a binary file or a pipe lazily, and yield the bits of each block.

        If a file begins with all that was learned from the last one, that part is skipped, unless `again`.
        So an interrupted or a growing file is learned once. All that comes from a pipe counts as new.
        """
        with self._lock:
            if again or not _skip(file, self._place.length, self._place.checksum):
                self._place = dataclasses.replace(self._place, length=0, checksum=0)
        return map(self.learn, iter(lambda: read_some(file, BLOCK), b""))

    def score(self, data: Bytes) -> np.ndarray:
        """The bits that `data` would cost next, with the weights frozen. It changes nothing."""
        with self._lock:
            return self._read_on(_as_array(data, "data"))[0]

    def sample(self, length: int, prime: Bytes = b"", temperature: float = 1.0, *, seed: int | None = None) -> bytes:
        """`length` new bytes to follow the text so far and then `prime`. It changes nothing.

        A `temperature` below 1 favours the likely bytes, and 0 takes the likeliest. Only bytes that the model
        has met are drawn. `seed` picks another sample, and is the model's own by default.
        """
        check_whole("length", length, 0, LONGEST_SAMPLE)
        check_number("temperature", temperature, 0)
        seed = self.learner.settings.seed if seed is None else seed
        check_whole("seed", seed, 0, 2**64 - 1)
        rng, written = np.random.default_rng([seed, 2]), bytearray()
        with self._lock:
            _, place, state = self._read_on(_as_array(prime, "prime"))
            alphabet = place.alphabet if self.t else _extended(place.alphabet, np.arange(256))
            choices, symbol = list(alphabet), alphabet.index(place.last)
            for _ in range(length):
                predictions, _, state = self.learner.evaluate([symbol], state=state)
                with np.errstate(divide="ignore"):
                    preference = np.log(predictions[0, choices], dtype=float)
                # The largest of these is a draw from the probabilities raised to 1 / temperature.
                symbol = int(np.argmax(preference + temperature * rng.gumbel(size=len(choices))))
                written.append(alphabet[symbol])
        return bytes(written)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({arguments})"

    @property
    def _place(self) -> "Place":
        """It follows from the learner's own count, so no interruption can put the two out of step."""
        place, start, block = self._reading
        return place.after(block[: self.t - start])

    @_place.setter
    def _place(self, place: "Place") -> None:
        self._reading = place, self.t, np.empty(0, np.uint8)

    def _read_on(self, text: np.ndarray) -> tuple[np.ndarray, "Place", Any]:
        """The bits of a text under frozen weights, and the place and the state that it leads to."""
        bits, place, state = np.empty(len(text)), self._place, self.learner.state
        for first in range(0, len(text), BLOCK):
            block = text[first : first + BLOCK]
            _, bits[first : first + BLOCK], state = self.learner.evaluate(place.inputs_for(block), block, state=state)
            place = place.after(block)
        return bits / math.log(2), place, state

    def _arguments(self) -> dict[str, Any]:
        arguments = self.learner._arguments()
        return {name: arguments[name] for name in ("cell", "rule", "optimizer", "seed")}

    def _state(self) -> Arrays:
        place = self._place
        return {
            "alphabet": np.frombuffer(place.alphabet, np.uint8),
            "place": np.array([place.last, place.length, place.checksum], np.int64),
            **{f"learner.{name}": array for name, array in self.learner._state().items()},
        }

    def _restore(self, arrays: Arrays, version: int) -> None:
        self.learner._restore(take(arrays, "learner."), version)
        if {name: array.dtype.name for name, array in arrays.items()} != {"alphabet": "uint8", "place": "int64"}:
            raise ValueError("its arrays do not match a text model's")
        alphabet, (last, length, checksum) = arrays["alphabet"].tobytes(), map(int, arrays["place"])
        if len(set(alphabet)) < len(alphabet) or last not in alphabet or length < 0 or not 0 <= checksum < 2**32:
            raise ValueError("its place in the text is impossible")
        self._place = Place(alphabet, last, length, checksum)


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a model stands in its text. A text starts as if after a newline.

    Inputs are numbered in order of first appearance, since the learner spends nothing on the columns past the
    highest so far. Targets are the bytes themselves, so a new byte pays its full cost.
    """

    alphabet: bytes = b"\n"
    last: int = ord("\n")
    length: int = 0  # of what was learned since the last file began
    checksum: int = 0  # of the same

    def inputs_for(self, block: np.ndarray) -> np.ndarray:
        """The symbol that comes before each byte."""
        alphabet, symbols = _extended(self.alphabet, block), np.zeros(256, np.float32)
        symbols[np.frombuffer(alphabet, np.uint8)] = np.arange(len(alphabet))
        return symbols[np.append(self.last, block[:-1])]

    def after(self, block: np.ndarray) -> "Place":
        if not len(block):
            return self
        checksum = zlib.crc32(block.tobytes(), self.checksum)
        return Place(_extended(self.alphabet, block), int(block[-1]), self.length + len(block), checksum)


def _extended(alphabet: bytes, block: np.ndarray) -> bytes:
    return bytes(dict.fromkeys(alphabet + block.astype(np.uint8).tobytes()))


def _as_array(data: Any, name: str) -> np.ndarray:
    if not isinstance(data, Bytes | np.ndarray):
        advice = ": encode it first, as in text.encode()" if isinstance(data, str) else ""
        raise TypeError(f"{name} must be bytes, not {type(data).__name__}{advice}")
    array = np.asarray(data if isinstance(data, np.ndarray) else memoryview(data))
    if array.dtype != np.uint8 or array.ndim != 1:
        raise ValueError(f"{name} must be a flat row of bytes, but is {array.dtype} of shape {array.shape}")
    return array


def _skip(file: io.BufferedIOBase, length: int, checksum: int) -> bool:
    """Move past the first `length` bytes if they have this checksum."""
    if not file.seekable():
        return False
    start, found = file.tell(), 0
    while length and (block := file.read(min(length, 1 << 20))):
        length, found = length - len(block), zlib.crc32(block, found)
    if length or found != checksum:
        file.seek(start)
        return False
    return True
