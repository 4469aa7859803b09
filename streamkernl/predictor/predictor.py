"""`Predictor`: it checks what it is given, names the classes, and calls the compiled tick."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from streamkernl.checkpoint import Arrays
from streamkernl.estimators.columns import Features, as_cell, as_cells, as_number, as_table
from streamkernl.estimators.model import RawModel
from streamkernl.jit import Entry, entry
from streamkernl.limits import MOST_CLASSES
from streamkernl.predictor.tick import LEARN, PREDICT, PREDICT_ONWARD, Core, Sheet, serve
from streamkernl.settings import check_choice, check_whole


class Predictor(RawModel):
    """Predicts a number or a class from a row of named features, and from the rows before it.

    Nothing needs scaling or encoding. Features may be missing, and features and classes may come late.
    `classes` lists any that are known at the start, and `max_classes` is the room kept for all of them.

    >>> import streamkernl as sk
    >>> predictor = sk.Predictor("classification")
    >>> for t in range(500):
    ...     _ = predictor.step({"degrees": t % 30}, "warm" if t % 30 > 18 else "cold")
    >>> chances = predictor.predict({"degrees": 25})
    >>> max(chances, key=chances.get)
    'warm'
    """

    task: str
    seed: int
    units: int
    max_classes: int

    def __init__(
        self,
        task: str = "regression",
        seed: int = 0,
        *,
        units: int = 32,
        max_classes: int = 64,
        classes: Iterable[Hashable] = (),
    ) -> None:
        check_choice("task", task, ("regression", "classification"))
        check_whole("units", units, 1, 1024)
        check_whole("max_classes", max_classes, 2, MOST_CLASSES)
        self.task, self.seed, self.units, self.max_classes = task, seed, int(units), int(max_classes)
        self._classifies = task == "classification"
        super().__init__(Core(self.max_classes * self._classifies, self.units, seed))
        self._classes: dict[Hashable, int] = {}
        if self._classifies:
            self._classes = self._with_labels(classes, "classes")[0]
            self._core.open_classes(len(self._classes))

    @property
    def classes(self) -> list[Any]:
        """In the order in which they came."""
        return list(self._classes)

    def step(self, features: Features, target: Any = None) -> Any:
        """Return what `predict` would, then learn the target. None or NaN means that there is none."""
        with self._lock:
            if not self._classifies:
                code, classes = as_number(target, "target", self._place), self._classes
            elif isinstance(target, str | int) and target in self._classes:
                code, classes = self._classes[target], self._classes
            else:
                classes, (code,) = self._with_labels([target], "target", self.t)
            row = self._admitted_row(features)
            self._row.features[0], self._row.targets[0] = row, code
            self._serve(self._core.address, self._row.address, LEARN, 1)
            prediction = self._prediction()
            if classes is not self._classes:
                self._classes = classes
                self._core.open_classes(len(classes))
            return prediction

    def predict(self, features: Features, onward: bool = False) -> Any:
        """A number, or a dict with the probability of each class so far. It changes nothing.

        While labels lag behind, ask for each new row once, in order, with `onward=True`. These rows then
        follow one another in a recurrent state of their own, and `step` learns them when their labels come.
        """
        with self._lock:
            self._row.features[0] = self._columns.encode(features, self._place)[0]
            self._serve(self._core.address, self._row.address, PREDICT_ONWARD if onward else PREDICT, 1)
            return self._prediction()

    def run(self, features: Any, targets: Any) -> np.ndarray:
        """`step` over many rows, in one compiled loop. All are checked before the first is learned.

        `features` maps names to columns, or holds a mapping for each row. The result is `(rows,)`, or for
        classes `(rows, len(classes))`, where a class has probability 0 until it has been seen.
        """
        table = as_table(features)
        with self._lock:
            if self._classifies:
                classes, labels = self._with_labels(targets, "targets")
                codes = np.array(labels, float)
            else:
                classes, codes = self._classes, as_cells(targets, "targets", as_number)
            for name, column in table.items():
                if len(column) != len(codes):
                    raise ValueError(f"targets has {len(codes)} rows, but feature {name!r} has {len(column)}")
            new = list(classes)[len(self._classes) :]
            firsts = {int(np.argmax(codes == classes[label])) + 1: label for label in new}
            results = np.zeros((len(codes), len(classes) if self._classifies else 1))
            for first, stop in self._stretches(table, len(codes), 1024, firsts):
                rows = self._columns.encode_table(table, first, stop)
                sheet = Sheet(np.float64, features=rows, targets=codes[first:stop], results=results[first:stop])
                self._serve(self._core.address, sheet.address, LEARN, stop - first)
                if stop in firsts:
                    self._classes[firsts[stop]] = len(self._classes)
                    self._core.open_classes(len(self._classes))
        return results if self._classifies else results[:, 0]

    def _with_labels(self, labels: Iterable[Any], what: str, first: int = 0) -> tuple[dict[Hashable, int], list[float]]:
        """A copy of the classes that holds these too, and each label's index or NaN."""
        classes, codes = dict(self._classes), []
        for row, label in enumerate(labels, first):
            cell = label if type(label) is str else as_cell(label, f"{what} at row {row}")
            plain = label.item() if isinstance(label, np.generic | np.ndarray) else label
            codes.append(classes.setdefault(plain, len(classes)) if cell == cell else math.nan)
            if len(classes) > self.max_classes:
                raise ValueError(
                    f"{what} at row {row} is {label!r:.80}, one class more than max_classes={self.max_classes} allows"
                )
        return classes, codes

    def _prediction(self) -> Any:
        results = self._row.results
        if self._classifies:
            return dict(zip(self._classes, results[0, : len(self._classes)].tolist(), strict=True))
        return results.item(0)

    def _make_row(self) -> None:
        features, results = np.zeros((1, len(self._columns.cells))), np.zeros((1, self.max_classes))
        self._row = Sheet(np.float64, features=features, targets=np.zeros(1), results=results)

    def _link(self) -> Entry:
        self._core.network.link()
        return entry(serve, self._core, self._row, int, int)

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("task", "seed", "units", "max_classes", "classes")}

    def _state(self) -> Arrays:
        core = self._core
        core.linear.inputs[:] = core.head.inputs[:] = core.network.inputs[:] = 0  # `predict` leaves no mark
        return super()._state()
