"""One tick straight from Python objects, for `step`, `predict` and `stream`."""

from typing import Any

from streamkernl.engine.intake import Feed
from streamkernl.jit import Record, Size, call
from streamkernl.jit.objects import Known, identity, read_row

UNREAD = -3


class Door(Record):
    known: Known
    row: Feed  # of one tick
    machine: Size  # its address; as a plain number, it lets all rules share the code below
    serve: Size  # the address of its compiled `serve`


def serve_objects(door: Door, action: int, x: Any, y: Any) -> int:
    """As `serve`, or UNREAD if Python must convert the rows first."""
    row = door.row
    if read_row(door.known, identity(x), row.inputs[0, 0]) and read_row(door.known, identity(y), row.targets[0, 0]):
        return call(door.serve, door.machine, row, action, 0, 0, 1)
    return UNREAD
