"""What a cell must say about itself to work with every rule."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streamkernl.settings import Settings, check_number, check_whole

MOST_UNITS = 16_384
Derivatives = tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]
Step = Callable[[Any, Any], Derivatives]


class Gate(NamedTuple):
    """One row of weights for each unit. Every gate has a bias. List those that see no state last: they cost less."""

    name: str
    drives: str = "h"  # the state variable that it acts on directly
    sees_input: bool = True
    sees_state: bool = True


@dataclass(frozen=True)
class Cell(Settings):
    """A layer of `units`. `memory` is the longest span, in ticks, that you expect to matter.

    A subclass names its `variables` and `gates`, and writes `step`.
    """

    units: int
    memory: float = field(default=32, kw_only=True)

    variables: ClassVar[tuple[str, ...]] = ("h",)  # the first is what other units and the readout see
    gates: ClassVar[tuple[Gate, ...]]

    def __post_init__(self) -> None:
        check_whole("units", self.units, 1, MOST_UNITS)
        check_number("memory", self.memory, 1, 1e12)

    @staticmethod
    def step(net: Any, state: Any) -> Derivatives:
        """One unit's tick, from its weighted sum `net[gate]` and its previous `state[variable]`.

        Returns four tuples:

        - the new value of each variable;
        - slopes: for each gate, the derivative by its `net` of the variable that it drives;
        - carries: for each variable, its derivative by its own previous value, with `net` held fixed;
        - exposures: for each variable, the derivative of the new h by its new value, so 1 for h.
        """
        raise NotImplementedError

    def chosen_step(self) -> Step:
        """Override this where a setting picks among several step functions."""
        return self.step

    def initial_recurrent(self, rng: np.random.Generator) -> np.ndarray:
        """[gate, unit, unit]"""
        return xavier(rng, len(self.gates), self.units, self.units)

    def initial_input(self, rng: np.random.Generator, inputs: int) -> np.ndarray:
        """[gate, unit, input]"""
        return xavier(rng, len(self.gates), self.units, inputs)

    def initial_bias(self, rng: np.random.Generator) -> np.ndarray:
        """[gate, unit]"""
        return np.zeros((len(self.gates), self.units))

    def initial_spans(self) -> np.ndarray | None:
        """[variable, unit]: how many ticks each holds its value at first, if the initial weights fix that."""
        return None

    def slow_gate_bias(self, rng: np.random.Generator) -> np.ndarray:
        """Biases that make a gate keep its state for up to `memory` ticks (Tallec and Ollivier, 2018).

        They draw the spans uniformly. The cube leaves more quick units, and long spans are learned as well.
        """
        return np.log(0.5 + (self.memory - 0.5) * rng.random(self.units) ** 3)


def xavier(rng: np.random.Generator, blocks: int, rows: int, columns: int) -> np.ndarray:
    """Glorot and Bengio's uniform weights."""
    return rng.uniform(-1, 1, (blocks, rows, columns)) * np.sqrt(6 / (rows + columns))
