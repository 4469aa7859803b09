"""Atomic operations, with which CPU threads share out work without the GIL. Each acts on `counter[0]`, an int64."""

import sys

from numba import types

from streamkernl.jit.aliases import Builder, Context, Value
from streamkernl.jit.primitives import I32, call_llvm, compiled_only
from streamkernl.jit.views import ViewParts


def _pointer(builder: Builder, counter: Value) -> Value:
    return ViewParts.of(builder, counter).data


def _replace(context: Context, builder: Builder, counter: Value, old: Value, new: Value) -> Value:
    return builder.extract_value(builder.cmpxchg(_pointer(builder, counter), old, new, "seq_cst"), 1)


def _give_way(context: Context, builder: Builder) -> None:
    call_llvm(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


atomic_read = compiled_only(
    "atomic_read",
    types.int64,
    lambda context, builder, counter: builder.load_atomic(_pointer(builder, counter), "seq_cst", 8),
)
# `atomic_add(counter, amount)` returns the value from before the addition.
atomic_add = compiled_only(
    "atomic_add",
    types.int64,
    lambda context, builder, counter, amount: builder.atomic_rmw("add", _pointer(builder, counter), amount, "seq_cst"),
)
# Compare and swap: `atomic_replace(counter, old, new)` stores `new` only if it finds `old`, and returns whether it did.
atomic_replace = compiled_only("atomic_replace", types.boolean, _replace)
give_way = compiled_only("give_way", types.none, _give_way)  # lets another thread have this core
