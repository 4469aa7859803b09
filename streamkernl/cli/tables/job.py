"""What `forecast` and `learn` each have to supply, and how either takes up a checkpoint's model."""

import argparse
from typing import Any, ClassVar, Generic, TypeVar, cast

from streamkernl.checkpoint import Model, arguments_of
from streamkernl.io.layout import loose
from streamkernl.io.output import OutputColumn
from streamkernl.io.selection import Selection
from streamkernl.io.table import Batch, Table
from streamkernl.models.forecast.forecaster import Forecaster
from streamkernl.models.forecast.keyed import KeyedForecaster
from streamkernl.models.predictor.predictor import Predictor

M = TypeVar("M", bound=Forecaster | KeyedForecaster | Predictor)


class Job(Generic[M]):
    """What one command does with the rows."""

    READS_ALL_COLUMNS: ClassVar[bool]
    model: M
    names: list[str]  # of the columns that `answer` gives
    rows_at_once = 8192

    def __init__(self, arguments: argparse.Namespace, table: Table, selection: Selection, saved: Model | None) -> None:
        """`saved` is the checkpoint's model, or None."""
        self.table, self.selection = table, selection
        self.title = table.names[selection.target]
        self._plot_path, self._saved = arguments.plot, saved

    def make_model(self) -> M:
        """A model that has learned nothing."""
        raise NotImplementedError

    def start(self) -> None:
        """Take up the checkpoint's model or a new one. Without a checkpoint, a second call forgets all rows."""
        self._adopt(self.make_model(), self._saved)
        self.plot = None
        if self._plot_path:
            from streamkernl.cli.tables.plot import RunPlot

            self.plot = RunPlot(self._plot_path)

    def answer(self, batch: Batch) -> list[OutputColumn]:
        """Learn the rows and return columns of cells, or raise ValueError and learn none."""
        raise NotImplementedError

    def summary(self) -> list[str]:
        raise NotImplementedError

    def features(self, batch: Batch) -> dict[str, Any]:
        return {name: batch.columns[index] for name, index in self.selection.features.items()}

    def _adopt(self, fresh: M, saved: Model | None) -> None:
        """Go on with the saved model if there is one. It must be what the options and columns would make."""
        selection, names = self.selection, self.table.names
        columns = {"target": loose(self.title), "features": list(selection.features)}
        columns["by"] = "" if selection.by is None else loose(names[selection.by])
        self.model = fresh if saved is None else cast(M, saved)
        if type(self.model) is not type(fresh):
            raise ValueError(
                f"the checkpoint holds a {type(saved).__name__}, and this command needs a {type(fresh).__name__}"
            )
        if not self.table.layout.first_row:  # only a row shows which columns are the time and the target
            return
        wanted = arguments_of(fresh) | columns
        found = arguments_of(self.model) | self.model.notes.setdefault("columns", columns)
        for name in wanted:
            if name != "classes" and found[name] != wanted[name]:
                raise ValueError(
                    f"the checkpoint was made with {name} {found[name]!r}, and this command has {wanted[name]!r}; "
                    "give the same options, or another --checkpoint"
                )
        # An older checkpoint lacks this note, and keeps no-break spaces in the names of its categories.
        self.table.plain_spaces = self.model.notes.setdefault("plain_spaces", saved is None)
        for name, is_numeric in self.model.notes.get("is_numeric", {}).items():
            self.table.is_numeric.setdefault(selection.features[name], is_numeric)
