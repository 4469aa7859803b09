"""The life of a command: open the table, resume, answer each batch of rows, save, and sum up."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from streamkernl.checkpoint import load
from streamkernl.cli.interrupts import Interrupts, Stopped
from streamkernl.cli.tables.job import Job
from streamkernl.cli.tables.options import check_options
from streamkernl.io import output
from streamkernl.io.layout import Format, loose
from streamkernl.io.order import ReversedRows
from streamkernl.io.pipes import open_input, read_some
from streamkernl.io.resume import RowLog
from streamkernl.io.selection import ColumnNames, Selection
from streamkernl.io.table import Batch, Table


def run_job(arguments: argparse.Namespace, kind: type[Job[Any]]) -> int:
    """Run a job over the input. Returns the exit status."""
    check_options(arguments)
    form = Format(
        arguments.separator, arguments.decimal, arguments.header, arguments.encoding, arguments.skip_bad_cells
    )
    with Interrupts() as interrupts, _reader(arguments.file, interrupts) as read:
        runner = None
        with contextlib.suppress(Stopped):
            runner = _Runner(arguments, kind, Table(read, arguments.target, form))
            runner.answer_all()
    if runner:
        runner.sum_up()
    return interrupts.status


@contextlib.contextmanager
def _reader(name: str, interrupts: Interrupts) -> Iterator[Callable[[int], bytes]]:
    """A function that returns whatever bytes have arrived. It shows progress, unless rows are filling the terminal."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open_input(name))
        size = None if name == "-" else os.path.getsize(name) or None
        is_hidden = sys.stdout.isatty() or not sys.stderr.isatty()
        bar = stack.enter_context(tqdm(total=size, unit="B", unit_scale=True, leave=False, disable=is_hidden))

        def read(most: int) -> bytes:
            data = interrupts.allow(lambda: read_some(file, most))
            bar.update(len(data))
            return data

        yield read


class _Runner:
    def __init__(self, arguments: argparse.Namespace, kind: type[Job[Any]], table: Table) -> None:
        self._arguments, self._table, self._path = arguments, table, arguments.checkpoint
        saved = load(self._path) if self._path and Path(self._path).exists() else None
        last_time = getattr(saved, "notes", {}).get("time_column", "")
        given = ColumnNames(*(getattr(arguments, name) for name in ColumnNames._fields))
        selection = self._selection = Selection.of(table.layout, given, kind.READS_ALL_COLUMNS, last_time)
        table.is_numeric |= dict.fromkeys(selection.categorical, False)
        self._job = kind(arguments, table, selection, saved)
        self._job.start()
        origin = str(Path(arguments.file).resolve()) if arguments.file != "-" and Path(arguments.file).is_file() else ""
        self._log = RowLog(
            selection.copied + selection.read, selection.time, origin, self._job.model.notes.get("ledger")
        )
        self._resumes = saved is not None
        self._rows = self._saved_rows = self._missing = 0
        self._started = self._saved_at = time.monotonic()
        self._is_consistent = True  # the model, the resume log and the output agree, so it is safe to save
        self._output = output.Output(sys.stdout, [table.names[index] for index in selection.copied] + self._job.names)

    def answer_all(self) -> None:
        if not self._table.layout.first_row:
            return
        blocks = self._log.unlearned(self._table.rows, self._arguments.rows_are)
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
        self._is_consistent = False
        self._job.start()
        for batch in batches:
            self._job.answer(batch)
        self._is_consistent = True

    def _announce(self) -> None:
        if self._resumes:
            skipped = self._log.skipped
            news = f"Skipped {skipped:,} rows that it had learned." if skipped else "The input is taken as new rows."
            tqdm.write(f"Resumed from {self._path}. {news}", file=sys.stderr)
            self._resumes = False

    def _answer(self, batch: Batch) -> None:
        self._is_consistent = False
        try:
            columns = self._job.answer(batch)
        except ValueError as refusal:
            self._is_consistent = not isinstance(refusal, ReversedRows)
            if len(batch.rows) == 1:
                raise ValueError(f"line {batch.rows[0][0]}: {str(refusal).replace(' at row 0', '')}") from None
            for half in batch.halves():  # to answer the rows before the one at fault, and to find its line
                self._answer(half)
            return
        if self._path:
            self._log.record(batch.rows)
        targets = batch.columns[self._selection.target]
        self._rows += len(targets)
        self._missing += targets.count(None) if isinstance(targets, list) else int(np.isnan(targets).sum())
        self._output.write([output.texts(batch.texts(index)) for index in self._selection.copied] + columns)
        self._is_consistent = True

    def _save(self) -> None:
        if self._path and self._is_consistent and self._rows > self._saved_rows:
            model, is_numeric = self._job.model, self._table.is_numeric
            kinds = {name: is_numeric[index] for name, index in self._selection.features.items() if index in is_numeric}
            time_column = "" if self._selection.time is None else loose(self._table.names[self._selection.time])
            model.notes.update(ledger=self._log.state(), is_numeric=kinds, time_column=time_column)
            model.save(self._path)
            self._saved_rows, self._saved_at = self._rows, time.monotonic()

    def sum_up(self) -> None:
        job, table = self._job, self._table
        if not table.layout.first_row:
            print("0 rows: the input has only a header", file=sys.stderr)
        else:
            self._announce()
            self._print_summary()
        if job.plot:
            job.plot.save(job.title)

    def _print_summary(self) -> None:
        job, table = self._job, self._table
        lines = [f"{job.title}: {self._rows:,} rows in {time.monotonic() - self._started:.1f} s"]
        lines += [f"  rows without a target: {self._missing:,}"] * bool(self._missing)
        for label, kind in (("numeric", True), ("categorical", False), ("empty", None)):
            names = [table.names[k] for k in self._selection.features.values() if table.is_numeric.get(k) is kind]
            lines += [f"  {label} features: {', '.join(names[:12])}{', ...' * (len(names) > 12)}"] * bool(names)
        lines += [f"  bad cells or rows read as missing: {table.bad_cells:,}"] * bool(table.bad_cells)
        print(*lines, *(f"  {line}" for line in job.summary()), sep="\n", file=sys.stderr)
