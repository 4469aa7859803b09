"""`Predictor`: it checks what it is given, names the classes, and calls the compiled tick."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from streamkernl.atomic import complete
from streamkernl.checkpoint import Arrays
from streamkernl.jit import Entry, entry
from streamkernl.limits import MOST_CLASSES
from streamkernl.models.blocks.columns import Features, as_cells, as_number, as_sequence, as_table
from streamkernl.models.blocks.model import RawModel
from streamkernl.models.predictor.classes import Classes, from_json, to_json, with_labels
from streamkernl.models.predictor.tick import (
    LEARN,
    PREDICT,
    PREDICT_AND_KEEP,
    PREDICT_ONWARD,
    RESUME,
    PredictorBuffers,
    PredictorState,
    run_ticks,
)
from streamkernl.settings import check_choice, check_whole


class Predictor(RawModel):
    """Predicts a number or a class from a row of named features, and from the rows before it.

    Nothing needs scaling or encoding. Features may be missing, and features and classes may come late.
    `classes` lists any that are known at the start, and `max_classes` is the room kept for all of them.

    >>> import streamkernl as sk
    >>> predictor = sk.Predictor("classification")
    >>> for t in range(500):
    ...     _ = predictor.step({"degrees": t % 30}, "warm" if t % 30 > 18 else "cold")
    >>> probabilities = predictor.predict({"degrees": 25})
    >>> max(probabilities, key=probabilities.get)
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
        super().__init__(PredictorState(self.max_classes * self._classifies, self.units, seed))
        if isinstance(classes, str | bytes):
            raise ValueError(f"classes must be a list, such as [{classes!r:.80}], not a string")
        labels = (
            []
            if classes is None
            else list(classes if isinstance(classes, Mapping) else as_sequence(classes, "classes"))
        )
        if labels and not self._classifies:
            raise ValueError('classes would have no effect on a regression: give task="classification"')
        self._classes: Classes = with_labels({}, map(from_json, labels), self.max_classes, "classes")[0]
        if self._classifies:
            self._core.open_classes(len(self._classes))

    @property
    def classes(self) -> list[Any]:
        """In the order in which they came."""
        return list(self._classes)

    def step(self, features: Features, target: object = None) -> Any:
        """Return what `predict` would, then learn the target. None or NaN means that there is none."""
        with self._lock:
            known = self._classes
            code, classes = self._encode_target(target)
            row = self._admitted_row(features)
            self._row.features[0], self._row.targets[0] = row, code
            if classes is known:
                self._run_ticks(self._core.address, self._row.address, LEARN, 1)
            else:
                complete(self._learn_and_open, self._run_ticks, self._row, self.t, classes)
            return self._prediction(known)

    def predict(self, features: Features, onward: bool = False) -> Any:
        """A number, or a dict with the probability of each class so far. It changes nothing.

        While labels lag behind, ask for each new row once, in order, with `onward=True`. These rows then
        follow one another in a recurrent state of their own, and `step` learns them when their labels come.
        Whenever the labels have caught up, that state starts again from the model's own.
        """
        with self._lock:
            return self._predict(features, PREDICT_ONWARD if onward else PREDICT)

    def run(self, features: Any, targets: Any) -> np.ndarray:
        """`step` over many rows, in one compiled loop. All are checked before the first is learned.

        `features` maps names to columns, or holds a mapping for each row. The result is `(rows,)`, or for
        classes `(rows, len(classes))`, where a class has probability 0 until it has been seen.
        """
        table = as_table(features)
        with self._lock:
            if self._classifies:
                classes, labels = with_labels(
                    self._classes, as_sequence(targets, "targets"), self.max_classes, "targets"
                )
                codes = np.array(labels, float)
            else:
                classes, codes = self._classes, as_cells(targets, "targets", as_number)
            for name, column in table.items():
                if len(column) != len(codes):
                    raise ValueError(f"targets has {len(codes)} rows, but feature {name!r} has {len(column)}")
            # The number of classes after each row that brings a new one.
            counts = {int(np.argmax(codes == code)) + 1: code + 1 for code in range(len(self._classes), len(classes))}
            results = np.zeros((len(codes), len(classes) if self._classifies else 1))
            for first, stop in self._chunks(table, len(codes), 1024, counts):
                rows = self._columns.encode_table(table, first, stop)
                buffers = PredictorBuffers(
                    np.float64, features=rows, targets=codes[first:stop], results=results[first:stop]
                )
                if stop in counts:
                    opened = dict(islice(classes.items(), counts[stop]))
                    complete(self._learn_and_open, self._run_ticks, buffers, self.t, opened)
                else:
                    self._run_ticks(self._core.address, buffers.address, LEARN, stop - first)
        return results if self._classifies else results[:, 0]

    def predict_from(self, state: np.ndarray | None, features: Features) -> tuple[Any, np.ndarray]:
        """Predict from a recurrent state that you keep, or from the model's own if None. It changes nothing.

        It also returns the state after this row, to pass in with the next.
        """
        with self._lock:
            borrowed = self._core.borrowed.state
            if state is not None:
                borrowed[:] = state
            return self._predict(features, PREDICT_AND_KEEP if state is None else RESUME), borrowed.copy()

    def advance(self, features: Features) -> None:
        """Like `step` with no target, but new features are ignored, and a row that `step` refuses counts as empty."""
        with self._lock:
            self._commit_or_undo()
            try:
                self._row.features[0] = self._columns.encode(features, self._current_row)[0]
            except ValueError:
                self._row.features[0] = math.nan
            self._row.targets[0] = math.nan
            self._run_ticks(self._core.address, self._row.address, LEARN, 1)

    def check(self, features: Features, target: object = None) -> float:
        """Refuse what `step` would, and change nothing. Returns the target as a number, a class's index, or NaN."""
        with self._lock:
            self._commit_or_undo()
            self._columns.encode(features, self._current_row)
            return self._encode_target(target)[0]

    def _predict(self, features: Features, action: int) -> Any:
        if self._rollback is not None:
            self._commit_or_undo()
        self._row.features[0] = self._columns.encode(features, self._current_row)[0]
        self._run_ticks(self._core.address, self._row.address, action, 1)
        return self._prediction(self._classes)

    def _encode_target(self, target: object) -> tuple[float, Classes]:
        if not self._classifies:
            return as_number(target, "target", self._current_row), self._classes
        if isinstance(target, str | int) and target in self._classes:
            return self._classes[target], self._classes
        classes, (code,) = with_labels(self._classes, [target], self.max_classes, "target", self.t)
        return code, classes

    def _learn_and_open(self, run: Callable[..., int], buffers: PredictorBuffers, t: int, classes: Classes) -> None:
        """Learn these rows from tick `t`, then open the class that the last one brings. It is safe to repeat."""
        if self.t == t:
            run(self._core.address, buffers.address, LEARN, len(buffers.targets))
        self._core.open_classes(len(classes))
        self._classes = classes

    def _prediction(self, classes: Classes) -> Any:
        results = self._row.results
        if self._classifies:
            return dict(zip(classes, results[0, : len(classes)].tolist(), strict=True))
        return results.item(0)

    def _make_row(self) -> None:
        features, results = np.zeros((1, len(self._columns.cells))), np.zeros((1, self.max_classes))
        self._row = PredictorBuffers(np.float64, features=features, targets=np.zeros(1), results=results)

    def _link(self) -> Entry:
        self._core.network.link()
        return entry(run_ticks, self._core, self._row, int, int)

    def _arguments(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("task", "seed", "units", "max_classes")}
        return {**settings, "classes": [to_json(label) for label in self._classes]}

    def _state(self) -> Arrays:
        self._commit_or_undo()
        core = self._core
        core.linear.inputs[:] = core.head.inputs[:] = core.network.inputs[:] = 0  # `predict` leaves no mark
        return super()._state()
