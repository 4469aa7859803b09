"""The job of `streamkernl learn`."""

import argparse
import math
from typing import Any

import numpy as np

from streamkernl.cli.tables.job import Job, beside
from streamkernl.cli.tables.selection import Selection
from streamkernl.csvio import output
from streamkernl.csvio.cells import is_like_a_number, is_missing
from streamkernl.csvio.table import Batch, Table
from streamkernl.predictor.predictor import Predictor


class Learning(Job):
    READS_ALL_COLUMNS = True

    def __init__(self, arguments: argparse.Namespace, table: Table, selection: Selection, saved: Any) -> None:
        super().__init__(arguments, table, selection, saved)
        if not selection.features:
            raise ValueError("there is no other column to learn from; `streamkernl forecast` uses a column's own past")
        first = "".join(table.layout.first_row[selection.target : selection.target + 1])
        guessed = "regression" if is_like_a_number(first) or is_missing(first) else "classification"
        task = arguments.task or getattr(saved, "task", guessed)
        self.adopt(Predictor(task, arguments.seed, max_classes=arguments.max_classes), saved)
        self._classifies = task == "classification"
        table.is_numeric[selection.target] = not self._classifies
        self.names = ["actual", "prediction", *["probability"] * self._classifies]
        # A regression is scored by its absolute errors, and a classification by its mistakes.
        empty: Any = {"rows": 0, "error": 0.0, "of_last": 0.0, "of_usual": 0.0, "last": None, "sum": 0.0, "counts": {}}
        self._score = self.model.notes.setdefault("score", empty)

    def answer(self, batch: Batch) -> list[Any]:
        targets = batch.columns[self.selection.target]
        results = self.model.run(self.features(batch), targets)
        if not self._classifies:
            self._score_numbers(targets, results)
            return [output.numbers(targets), output.numbers(results)]
        chances, classes = results.max(axis=1, initial=0), self.model.classes
        best = results.argmax(axis=1) if classes else chances
        predictions = [classes[index] if chance else None for index, chance in zip(best, chances, strict=True)]
        self._score_classes(targets, predictions)
        return [output.texts(targets), output.texts(predictions), output.numbers(np.where(chances, chances, math.nan))]

    def _score_numbers(self, targets: np.ndarray, predictions: np.ndarray) -> None:
        score, seen = self._score, ~np.isnan(targets)
        if score["last"] is None and seen.any():  # nothing can predict the first label
            first = int(seen.argmax())
            score["last"] = score["sum"] = float(targets[first])
            seen[first] = False
        if self.picture:
            self.picture.add(
                targets, np.where(np.logical_or.accumulate(seen) | bool(score["rows"]), predictions, math.nan)
            )
        if seen.any():
            values = targets[seen]
            sums = score["sum"] + np.cumsum([0, *values])
            means = sums[:-1] / (score["rows"] + 1 + np.arange(len(values)))
            guesses = {"error": predictions[seen], "of_last": np.append(score["last"], values[:-1]), "of_usual": means}
            score |= {name: score[name] + float(np.abs(values - guess).sum()) for name, guess in guesses.items()}
            score |= {"rows": score["rows"] + len(values), "last": float(values[-1]), "sum": float(sums[-1])}

    def _score_classes(self, targets: list[str | None], predictions: list[str | None]) -> None:
        score, counts = self._score, self._score["counts"]
        mistakes = np.full((len(targets), 3), math.nan)
        usual = max(counts, key=counts.__getitem__, default=None)
        for row, (target, prediction) in enumerate(zip(targets, predictions, strict=True)):
            if target is not None:
                mistakes[row] = target != prediction, target != score["last"], target != usual
                counts[target], score["last"] = counts.get(target, 0) + 1, target
                usual = target if usual is None or counts[target] > counts[usual] else usual
        for name, count in zip(("error", "of_last", "of_usual"), np.nansum(mistakes, axis=0), strict=True):
            score[name] += float(count)
        score["rows"] = sum(counts.values())
        if self.picture:
            self.picture.add_errors(mistakes[:, 0], mistakes[:, 1])

    def summary(self) -> list[str]:
        score, rows = self._score, self._score["rows"]
        if not rows:
            return ["too few labels to score a prediction"]
        error, of_last, of_usual = (score[name] / rows for name in ("error", "of_last", "of_usual"))
        if self._classifies:
            return [
                f"classification into {len(self.model.classes):,} classes, over {rows:,} labels:",
                f"  accuracy {1 - error:.1%}, against {1 - of_usual:.1%} for the commonest class "
                f"and {1 - of_last:.1%} for the last one",
            ]
        return [
            f"regression, over {rows:,} labels:",
            f"  mean absolute error {beside(error, of_usual, 'the running mean')}",
            f"  mean absolute error {beside(error, of_last, 'the last value')}",
        ]
