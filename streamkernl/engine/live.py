"""One tick straight from Python objects, for `step`, `predict` and `stream`."""

from streamkernl.engine.buffers import Buffers
from streamkernl.engine.validator import Validator, first_bad_row
from streamkernl.jit import Record, Size, call
from streamkernl.jit.objects import ObjectIds, identity, read_row

REFUSED, UNREAD = -2, -3


class LiveTick(Record):
    ids: ObjectIds
    validator: Validator
    row: Buffers  # of one tick
    state: Size  # its address; as a plain number, it lets all rules share the code below
    routine: Size  # the address of its compiled `run_ticks`


def run_objects(live: LiveTick, action: int, x: object, y: object) -> int:
    """As `run_ticks`; or UNREAD if Python must convert the rows first, or REFUSED."""
    row, ids = live.row, live.ids
    if not (read_row(ids, identity(x), row.inputs[0, 0]) and read_row(ids, identity(y), row.targets[0, 0])):
        return UNREAD
    if first_bad_row(live.validator, row, 0) >= 0:
        return REFUSED
    return call(live.routine, live.state, row, action, 0, 0, 1)
