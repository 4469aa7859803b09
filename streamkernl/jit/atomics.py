"""What threads on a processor need in order to share out work without the GIL. Each acts on `cells[0]`."""

import sys
from typing import Any

from numba import types

from streamkernl.jit.primitives import I32, call_llvm, compiled_only
from streamkernl.jit.views import ViewParts


def _cell(builder: Any, cells: Any) -> Any:
    return ViewParts.of(builder, cells).data


def _replace(context: Any, builder: Any, cells: Any, old: Any, new: Any) -> Any:
    return builder.extract_value(builder.cmpxchg(_cell(builder, cells), old, new, "seq_cst"), 1)


def _give_way(context: Any, builder: Any) -> None:
    call_llvm(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


atomic_read = compiled_only(
    "atomic_read", types.int64, lambda context, builder, cells: builder.load_atomic(_cell(builder, cells), "seq_cst", 8)
)
atomic_add = compiled_only(
    "atomic_add",
    types.int64,
    lambda context, builder, cells, amount: builder.atomic_rmw("add", _cell(builder, cells), amount, "seq_cst"),
)
atomic_replace = compiled_only("atomic_replace", types.boolean, _replace)  # (cells, old, new): whether it held `old`
give_way = compiled_only("give_way", types.none, _give_way)  # lets another thread have this core
