"""Loops whose turns run side by side, and sums across them. They do not nest, and are not left early."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from streamkernl.jit import cpu
from streamkernl.jit.compiler import call_to
from streamkernl.jit.functions import where
from streamkernl.jit.internals import (
    RefType,
    alloca_once_value,
    iternext_impl,
    make_struct,
)
from streamkernl.jit.pack import Expression, MaskType, PackType
from streamkernl.jit.primitives import I32, I64, Meaning, on_gpu, primitive, shuffle, splat
from streamkernl.jit.storage import WIDTH
from streamkernl.jit.warp import WARP_SIZE, emit_barrier, emit_exchange, emit_rank, emit_vote, warp


def each(count: int) -> Iterator[int]:
    """`range(count)` for independent turns: one at a time on a processor, shared out on a GPU."""
    warp.barrier()
    yield from range(warp.rank, count, warp.size)
    warp.barrier()


def lanes(count: int, backwards: Any = False) -> Iterator[Any]:
    """Like `each`, but on a processor an index stands for a whole pack, and may reach into a row's padding.

    `j < count` tells which lanes are real. A pass that runs `backwards` starts on what the last one left
    in the cache.
    """
    return each(count)


def total(value: Any) -> Any:
    """The sum over lanes of what a `lanes` loop has accumulated."""
    return sum(warp.gather(value))


def largest(value: Any) -> Any:
    """Like `total`, for the maximum."""
    return max(warp.gather(value))


def anywhere(condition: Any) -> Any:
    """Whether a comparison holds in any lane."""
    return any(warp.gather(condition))


def add_in_turns(sums: tuple[Any, Any], term: Any) -> tuple[Any, Any]:
    """Add to one of two sums, so that a long chain of additions need not wait on each. Add the two at the end."""
    return sums[1] + term, sums[0]


def _add_to_first(sums: tuple[Any, Any], term: Any) -> tuple[Any, Any]:
    return sums[0] + term, where(False, term, 0.0)  # a zero of the term's own type


@primitive(add_in_turns)
def _add_in_turns(gpu: bool, sums: Any, term: Any) -> Meaning:
    # A pack of several registers is several chains already, and a second sum would only crowd them.
    in_one_register = not gpu and cpu.has("avx512f") and getattr(term, "bits", 32) == 32
    return call_to(add_in_turns if in_one_register else _add_to_first, gpu, (sums, term))


class LaneType(types.Type):
    """The index of the first of WIDTH lanes."""


class LoopType(types.SimpleIteratorType):
    def __init__(self, index: Any) -> None:
        super().__init__(f"loop({index})", index)


LANE = LaneType("lane")
register_model(LaneType)(lambda manager, kind: models.PrimitiveModel(manager, kind, I64))
register_model(LoopType)(
    lambda manager, kind: models.StructModel(
        manager, kind, [("next", types.EphemeralPointer(types.int64)), ("count", types.int64), ("step", types.int64)]
    )
)


def lane_numbers(builder: Any, kind: Any, index: Any) -> Any:
    """The 32-bit index of each lane."""
    first = builder.trunc(index, I32) if index.type == I64 else index
    if kind != LANE:
        return first
    return builder.add(splat(builder, first, WIDTH), ir.Constant(ir.VectorType(I32, WIDTH), list(range(WIDTH))))


def _define_loop(function: Any, width: int) -> None:
    @primitive(function)
    def define(gpu: bool, *kinds: Any) -> Meaning:
        kind = LoopType(types.int64 if gpu or width == 1 else LANE)

        def emit(context: Any, builder: Any, count: Any, backwards: Any = None) -> Any:
            first, step = I64(0), I64(width)
            if gpu:
                emit_barrier(builder)
                first, step = emit_rank(builder), I64(WARP_SIZE)
            elif backwards is not None:
                backwards = context.cast(builder, backwards, kinds[1], types.boolean)
                first = builder.select(backwards, builder.and_(builder.sub(count, I64(1)), I64(-width)), first)
                step = builder.select(backwards, I64(-width), step)
            return make_struct(context, builder, kind, next=alloca_once_value(builder, first), count=count, step=step)

        return kind, emit


_define_loop(each, 1)
_define_loop(lanes, WIDTH)


@lower_builtin("getiter", LoopType)
def _start(context: Any, builder: Any, sig: Any, values: Any) -> Any:
    return values[0]


@iternext_impl(RefType.UNTRACKED)
def _turn(context: Any, builder: Any, sig: Any, values: Any, result: Any) -> None:
    loop = context.make_helper(builder, sig.args[0], values[0])
    index = builder.load(loop.next)
    inside = builder.icmp_unsigned("<", index, loop.count)  # unsigned, so it also stops below zero
    result.set_valid(inside)
    result.yield_(index)
    builder.store(builder.add(index, loop.step), loop.next)
    if on_gpu(context):
        with builder.if_then(builder.not_(inside)):
            emit_barrier(builder)


_turn.__module__ = __name__  # CUDA takes only the definitions that come from outside Numba
lower_builtin("iternext", LoopType)(_turn)


def _define_comparison(function: Any, relation: str) -> None:
    @primitive(function, (LaneType, types.Integer))
    def define(gpu: bool, lane: Any, bound: Any) -> Meaning:
        def emit(context: Any, builder: Any, index: Any, value: Any) -> Any:
            value = splat(builder, context.cast(builder, value, bound, types.int32), WIDTH)
            return builder.icmp_signed(relation, lane_numbers(builder, lane, index), value)

        return (MaskType(WIDTH), emit) if lane == LANE and isinstance(bound, types.Integer) else None


_define_comparison(operator.lt, "<")
_define_comparison(operator.eq, "==")


def _define_reduction(function: Any, combine: Callable[[Expression, Any], Expression]) -> None:
    @primitive(function)
    def define(gpu: bool, kind: Any) -> Meaning:
        if not isinstance(kind, PackType):  # a sum that type inference has so far seen only as 0.0
            return kind, lambda context, builder, value: value

        def emit(context: Any, builder: Any, value: Any) -> Any:
            width = WARP_SIZE if gpu else kind.width
            while width := width // 2:
                if gpu:
                    value = combine(Expression(builder, kind, value), emit_exchange(builder, value, width)).value
                else:
                    low, high = (shuffle(builder, value, value, range(k, k + width)) for k in (0, width))
                    value = combine(Expression(builder, PackType(kind.bits, width), low), high).value
            return builder.extract_element(value, I32(0)) if kind.width > 1 else value

        return PackType(kind.bits), emit


_define_reduction(total, operator.add)
_define_reduction(largest, Expression.at_least)


@primitive(anywhere)
def _anywhere(gpu: bool, kind: Any) -> Meaning:
    def emit(context: Any, builder: Any, condition: Any) -> Any:
        if gpu:
            return emit_vote(builder, condition)
        bits = ir.IntType(getattr(kind, "width", 1))
        return builder.icmp_unsigned("!=", builder.bitcast(condition, bits), bits(0))

    return types.boolean, emit
