"""The life of a command: open the table, resume, answer each batch of rows, save, and sum up."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from tqdm import tqdm

from streamkernl.checkpoint import load
from streamkernl.cli.parsing import refuse_without
from streamkernl.cli.streams import open_input
from streamkernl.cli.tables.interrupts import Interrupts, Stopped
from streamkernl.cli.tables.ledger import Ledger
from streamkernl.cli.tables.selection import Selection
from streamkernl.io import output
from streamkernl.io.layout import Format, loose
from streamkernl.io.pipes import read_some
from streamkernl.io.table import Batch, Table


class WrongFromTheStart(ValueError):
    """A refusal that shows the earlier rows to have been wrong too, so that they are not saved."""


class Job:
    """What one command does with the rows."""

    READS_ALL_COLUMNS: ClassVar[bool]
    model: Any  # it has `notes` and `save`
    names: list[str]  # of the columns that `answer` gives
    rows_at_once = 8192

    def __init__(self, arguments: argparse.Namespace, table: Table, selection: Selection, saved: Any) -> None:
        """`saved` is the checkpoint's model, or None."""
        self.table, self.selection = table, selection
        self.title = table.names[selection.target]
        self._plot, self._saved = arguments.plot, saved

    def make_model(self) -> Any:
        """A model that has learned nothing."""
        raise NotImplementedError

    def start(self) -> None:
        """Take up the checkpoint's model or a new one. Without a checkpoint, a second call forgets all rows."""
        self._adopt(self.make_model(), self._saved)
        self.picture = None
        if self._plot:
            from streamkernl.cli.tables.picture import Picture

            self.picture = Picture(self._plot)

    def answer(self, batch: Batch) -> list[Any]:
        """Learn the rows and return columns of cells, or raise ValueError and learn none."""
        raise NotImplementedError

    def summary(self) -> list[str]:
        raise NotImplementedError

    def features(self, batch: Batch) -> dict[str, Any]:
        return {name: batch.columns[index] for name, index in self.selection.features.items()}

    def _adopt(self, fresh: Any, saved: Any) -> None:
        """Go on with the saved model if there is one. It must be what the options and columns would make."""
        selection, names = self.selection, self.table.names
        columns = {"target": loose(self.title), "features": list(selection.features)}
        columns["by"] = "" if selection.by is None else loose(names[selection.by])
        self.model = fresh if saved is None else saved
        if type(self.model) is not type(fresh):
            raise ValueError(
                f"the checkpoint holds a {type(saved).__name__}, and this command needs a {type(fresh).__name__}"
            )
        if not self.table.layout.first_row:  # only a row shows which columns are the time and the target
            return
        wanted = fresh._arguments() | columns
        found = self.model._arguments() | self.model.notes.setdefault("columns", columns)
        for name in wanted:
            if name != "classes" and found[name] != wanted[name]:
                raise ValueError(
                    f"the checkpoint was made with {name} {found[name]!r}, and this command has {wanted[name]!r}; "
                    "give the same options, or another --checkpoint"
                )
        # A checkpoint without this note knows its categories with their no-break spaces.
        self.table.plain_spaces = self.model.notes.setdefault("plain_spaces", saved is None)
        for name, is_numeric in self.model.notes.get("is_numeric", {}).items():
            self.table.is_numeric.setdefault(selection.features[name], is_numeric)


def work(arguments: argparse.Namespace, kind: type[Job]) -> int:
    """Run a job over the input. Returns the exit status."""
    _check_options(arguments)
    form = Format(
        arguments.separator, arguments.decimal, arguments.header, arguments.encoding, arguments.skip_bad_cells
    )
    with Interrupts() as interrupts, _reader(arguments.file, interrupts) as read:
        run = None
        with contextlib.suppress(Stopped):
            run = _Run(arguments, kind, Table(read, arguments.target, form))
            run.answer_all()
    if run:
        run.sum_up()
    return 128 + interrupts.signal if interrupts.signal else 0


def _check_options(arguments: argparse.Namespace) -> None:
    if arguments.checkpoint is None:
        refuse_without("--checkpoint", arguments, "--save-every", "--rows-are")
    if not arguments.save_every >= 0:
        raise ValueError(f"--save-every must be 0 or more, not {arguments.save_every:g}")
    for option, path in (("--checkpoint", arguments.checkpoint), ("--plot", arguments.plot)):
        _check_writable(option, path, arguments.file)
    if (
        arguments.checkpoint
        and arguments.plot
        and Path(arguments.checkpoint).resolve() == Path(arguments.plot).resolve()
    ):
        raise ValueError(f"--plot {arguments.plot} would overwrite the checkpoint")


def _check_writable(option: str, path: str | None, source: str) -> None:
    """Better now than after a day of rows."""
    if path is None:
        return
    target = Path(path).resolve()
    if target.is_dir() or not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise ValueError(f"{option} {path} cannot be written: give a file's name, in a folder that exists")
    if target == Path(source).resolve():
        raise ValueError(f"{option} {path} would overwrite the input")


@contextlib.contextmanager
def _reader(name: str, interrupts: Interrupts) -> Iterator[Callable[[int], bytes]]:
    """A function that returns whatever bytes have arrived. It shows progress, unless rows are filling the terminal."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open_input(name))
        size = None if name == "-" else os.path.getsize(name) or None
        is_hidden = sys.stdout.isatty() or not sys.stderr.isatty()
        bar = stack.enter_context(tqdm(total=size, unit="B", unit_scale=True, leave=False, disable=is_hidden))

        def read(most: int) -> bytes:
            data = interrupts.wait_for(lambda: read_some(file, most))
            bar.update(len(data))
            return data

        yield read


class _Run:
    def __init__(self, arguments: argparse.Namespace, kind: type[Job], table: Table) -> None:
        self._arguments, self._table, self._path = arguments, table, arguments.checkpoint
        saved = load(self._path) if self._path and Path(self._path).exists() else None
        last_time = getattr(saved, "notes", {}).get("time_column", "")
        selection = self._selection = Selection.of(table.layout, arguments, kind.READS_ALL_COLUMNS, last_time)
        table.is_numeric |= dict.fromkeys(selection.categorical, False)
        self._job = kind(arguments, table, selection, saved)
        self._job.start()
        origin = str(Path(arguments.file).resolve()) if arguments.file != "-" and Path(arguments.file).is_file() else ""
        self._ledger = Ledger(
            selection.copied + selection.read, selection.time, origin, self._job.model.notes.get("ledger")
        )
        self._resumes = saved is not None
        self._rows = self._saved_rows = self._missing = 0
        self._started = self._saved_at = time.monotonic()
        self._is_whole = True  # the model, the ledger and the output agree, so it is safe to save
        self._output = output.Output(sys.stdout, [table.names[index] for index in selection.copied] + self._job.names)

    def answer_all(self) -> None:
        if not self._table.layout.first_row:
            return
        blocks = self._ledger.unlearned(self._table.rows, self._arguments.rows_are)
        size = self._job.rows_at_once
        pieces = (rows[first : first + size] for rows in blocks for first in range(0, len(rows), size))
        start_over = None if self._resumes else self._start_over
        try:
            for batch in self._table.batches(pieces, self._selection.read, start_over):
                self._announce()
                self._answer(batch)
                if time.monotonic() - self._saved_at >= self._arguments.save_every:
                    self._save()
        finally:
            self._save()

    def _start_over(self, batches: Iterator[Batch]) -> None:
        """Learn the rows that were answered again, with a new model, since a feature has changed its kind."""
        self._is_whole = False
        self._job.start()
        for batch in batches:
            self._job.answer(batch)
        self._is_whole = True

    def _announce(self) -> None:
        if self._resumes:
            skipped = self._ledger.skipped
            news = f"Skipped {skipped:,} rows that it had learned." if skipped else "The input is taken as new rows."
            tqdm.write(f"Resumed from {self._path}. {news}", file=sys.stderr)
            self._resumes = False

    def _answer(self, batch: Batch) -> None:
        self._is_whole = False
        try:
            columns = self._job.answer(batch)
        except ValueError as refusal:
            self._is_whole = not isinstance(refusal, WrongFromTheStart)
            if len(batch.rows) == 1:
                raise ValueError(f"line {batch.rows[0][0]}: {str(refusal).replace(' at row 0', '')}") from None
            for half in batch.halves():  # to answer the rows before the one at fault, and to find its line
                self._answer(half)
            return
        if self._path:
            self._ledger.record(batch.rows)
        targets = batch.columns[self._selection.target]
        self._rows += len(targets)
        self._missing += targets.count(None) if isinstance(targets, list) else int(np.isnan(targets).sum())
        self._output.write([output.texts(batch.texts(index)) for index in self._selection.copied] + columns)
        self._is_whole = True

    def _save(self) -> None:
        if self._path and self._is_whole and self._rows > self._saved_rows:
            model, is_numeric = self._job.model, self._table.is_numeric
            kinds = {name: is_numeric[index] for name, index in self._selection.features.items() if index in is_numeric}
            time_column = "" if self._selection.time is None else loose(self._table.names[self._selection.time])
            model.notes.update(ledger=self._ledger.state(), is_numeric=kinds, time_column=time_column)
            model.save(self._path)
            self._saved_rows, self._saved_at = self._rows, time.monotonic()

    def sum_up(self) -> None:
        job, table = self._job, self._table
        if not table.layout.first_row:
            print("0 rows: the input has only a header", file=sys.stderr)
        else:
            self._announce()
            self._print_summary()
        if job.picture:
            job.picture.save(job.title)

    def _print_summary(self) -> None:
        job, table = self._job, self._table
        lines = [f"{job.title}: {self._rows:,} rows in {time.monotonic() - self._started:.1f} s"]
        lines += [f"  rows without a target: {self._missing:,}"] * bool(self._missing)
        for label, kind in (("numeric", True), ("categorical", False), ("empty", None)):
            names = [table.names[k] for k in self._selection.features.values() if table.is_numeric.get(k) is kind]
            lines += [f"  {label} features: {', '.join(names[:12])}{', ...' * (len(names) > 12)}"] * bool(names)
        lines += [f"  bad cells or rows read as missing: {table.bad_cells:,}"] * bool(table.bad_cells)
        print(*lines, *(f"  {line}" for line in job.summary()), sep="\n", file=sys.stderr)


def beside(error: float, baseline: float, name: str) -> str:
    change = error / baseline - 1 if baseline else None
    verdict = "" if change is None else f" ({abs(change):.1%} {'higher' if change > 0 else 'lower'})"
    return f"{error:.4g}, against {baseline:.4g} for {name}{verdict}"
