"""Kernels whose body is chosen by a record: by a flag of its class, or at run time by the code that it names."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types

from streamkernl.jit.aliases import Builder, Context, NumbaType, Value
from streamkernl.jit.cache import emit_call
from streamkernl.jit.compiler import call_to
from streamkernl.jit.primitives import I64, Meaning, primitive
from streamkernl.jit.records import Record

Kernel = Callable[..., Any]


def by_flag(flag: str, if_true: Kernel, if_false: Kernel) -> Kernel:
    """Only the body that the first argument's class selects is compiled, which keeps a cold start short."""

    def choose(record: Record, *arguments: Any) -> Any:
        return (if_true if getattr(record, flag) else if_false)(record, *arguments)

    primitive(choose)(lambda gpu, *kinds: call_to(if_true if getattr(kinds[0].record, flag) else if_false, gpu, kinds))
    return choose


def by_address(built_in: Callable[[], Sequence[Kernel]]) -> Kernel:
    """Makes `run(address, index, record, *arguments)`, which calls `record.kernel` and returns its integer.

    The CPU jumps to the address of that kernel's own entry point, so the caller compiles once for all such
    kernels. A GPU has no such addresses, and picks among the `built_in` kernels by the index.
    """

    def run(address: int, index: int, record: Record, *arguments: Any) -> int:
        return record.kernel(record, *arguments)

    @primitive(run)
    def define(gpu: bool, _address: NumbaType, _index: NumbaType, *kinds: NumbaType) -> Meaning:
        if not gpu:
            return types.int64, lambda context, builder, address, _, *values: emit_call(
                context, builder, address, *values
            )
        calls: list[Any] = [call_to(body, gpu, kinds) for body in built_in()]

        def emit(context: Context, builder: Builder, address: Value, index: Value, *values: Value) -> Value:
            result = I64(0)
            for number, (_, emit_body) in enumerate(calls):
                before = builder.block
                with builder.if_then(builder.icmp_signed("==", index, I64(number))):
                    returned, inside = emit_body(context, builder, *values), builder.block
                merged = builder.phi(I64)
                merged.add_incoming(result, before)
                merged.add_incoming(returned, inside)
                result = merged
            return result

        return types.int64, emit

    return run
