"""One tick straight from Python objects, for `step`, `predict` and `stream`."""

from typing import Any

from streamkernl.engine.buffers import Buffers, Validator, first_bad_row
from streamkernl.jit import Record, Size, call
from streamkernl.jit.objects import ObjectIds, identity, read_row

REFUSED, UNREAD = -2, -3


class Door(Record):
    known: ObjectIds
    validator: Validator
    row: Buffers  # of one tick
    state: Size  # its address; as a plain number, it lets all rules share the code below
    serve: Size  # the address of its compiled `serve`


def serve_objects(door: Door, action: int, x: Any, y: Any) -> int:
    """As `serve`; or UNREAD if Python must convert the rows first, or REFUSED."""
    row, known = door.row, door.known
    if not (read_row(known, identity(x), row.inputs[0, 0]) and read_row(known, identity(y), row.targets[0, 0])):
        return UNREAD
    if first_bad_row(door.validator, row, 0) >= 0:
        return REFUSED
    return call(door.serve, door.state, row, action, 0, 0, 1)
