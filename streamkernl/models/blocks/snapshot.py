"""Shallow copies of records, to undo the replacing of their arrays. A record keeps its address throughout."""

from collections.abc import Iterator

from streamkernl.jit import Record


class Snapshot:
    """A record's scalars, and which arrays it holds. The contents of those are not copied."""

    def __init__(self, record: Record) -> None:
        self._record, self._header = record, record.header.tobytes()
        self._attributes = dict(vars(record))
        self._tables = dict(record.tables)

    def has_changed(self) -> bool:
        now = vars(self._record)
        is_replaced = any(now[name] is not value for name, value in self._attributes.items())
        return is_replaced or self._record.header.tobytes() != self._header

    def restore(self) -> None:
        vars(self._record).update(self._attributes)
        self._record.tables.update(self._tables)
        self._record.header.data.cast("B")[:] = self._header


def snapshots(record: Record, but: Record) -> Iterator[Snapshot]:
    """A snapshot of a record and of each descendant, apart from the branch `but`."""
    if record is not but:
        yield Snapshot(record)
        for _, child in record.children():
            yield from snapshots(child, but)
