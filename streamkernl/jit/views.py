"""Arrays inside kernels: a pointer, a shape and strides, indexed as in NumPy.

There are no bounds checks and no negative indices. An index from `lanes` reads or writes a whole pack, and
belongs on the last axis, or on the rows of `Panels`.
"""

import operator
from functools import reduce
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import infer_getattr, lower_getattr, models, register_model

from streamkernl.jit.compiler import kernel
from streamkernl.jit.internals import (
    AttributeTemplate,
    make_anonymous_struct,
    pack_array,
    unpack_tuple,
)
from streamkernl.jit.lanes import LANE
from streamkernl.jit.pack import PackType, convert
from streamkernl.jit.primitives import I64, Meaning, primitive, tag_memory
from streamkernl.jit.storage import WIDTH


class ViewType(types.Type):
    def __init__(self, item: Any, ndim: int, panelled: bool = False) -> None:
        self.item, self.ndim, self.panelled = item, ndim, panelled
        self.scalar = getattr(types, f"float{item.bits}") if isinstance(item, PackType) else item
        super().__init__(f"{'panels' if panelled else 'view'}{ndim}({item})")


@register_model(ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: ViewType) -> None:
        axes = types.UniTuple(types.int64, kind.ndim)
        super().__init__(manager, kind, [("data", types.CPointer(kind.scalar)), ("shape", axes), ("strides", axes)])


class ViewParts(NamedTuple):
    """A view while its code is being written. Strides count items; that of panel rows is per lane."""

    data: Any
    shape: list[Any]
    strides: list[Any]

    @classmethod
    def of(cls, builder: Any, view: Any) -> "ViewParts":
        data, shape, strides = (builder.extract_value(view, k) for k in range(3))
        return cls(data, unpack_tuple(builder, shape), unpack_tuple(builder, strides))

    def joined(self, builder: Any) -> Any:
        axes = (pack_array(builder, values) for values in (self.shape, self.strides))
        return make_anonymous_struct(builder, [self.data, *axes])


def load(builder: Any, pointer: Any, kind: Any) -> Any:
    return tag_memory(
        builder.load(builder.bitcast(pointer, kind.as_pointer()), align=_alignment(pointer)), _memory_kind(pointer)
    )


def store(builder: Any, pointer: Any, value: Any) -> None:
    target = builder.bitcast(pointer, value.type.as_pointer())
    tag_memory(builder.store(value, target, align=_alignment(pointer)), _memory_kind(pointer))


def _alignment(pointer: Any) -> int:
    return 4 if pointer.type.pointee == ir.FloatType() else 8


def _memory_kind(pointer: Any) -> str:
    return f"array of {pointer.type.pointee}"


def _indices(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, types.BaseTuple) else (index,)


def _selected(view: Any, index: Any) -> Any:
    """The type of `view[index]`, or None."""
    indices = _indices(index)
    if not isinstance(view, ViewType) or len(indices) > view.ndim:
        return None
    if not all(isinstance(kind, types.Integer | types.SliceType) or kind == LANE for kind in indices):
        return None
    item = PackType(view.item.bits, WIDTH) if LANE in indices else view.item
    ndim = view.ndim - sum(not isinstance(kind, types.SliceType) for kind in indices)
    if view.panelled and ndim not in (0, 3):
        return None
    return ViewType(item, ndim, view.panelled) if ndim else item


def _select(context: Any, builder: Any, view: ViewType, index: Any, array: Any, at: Any) -> ViewParts:
    whole, kinds = ViewParts.of(builder, array), _indices(index)
    values = unpack_tuple(builder, at, len(kinds)) if isinstance(index, types.BaseTuple) else [at]
    data, shape, strides = whole.data, [], []
    for axis, (kind, value) in enumerate(zip(kinds, values, strict=True)):
        if isinstance(kind, types.SliceType):
            bounds, size = context.make_helper(builder, kind, value), whole.shape[axis]
            stop = builder.select(builder.icmp_signed("<", bounds.stop, size), bounds.stop, size)
            shape.append(builder.sub(stop, bounds.start))
            strides.append(whole.strides[axis])
            value = bounds.start
        elif kind != LANE:
            value = context.cast(builder, value, kind, types.int64)
            if view.panelled and axis == 1:
                data = builder.gep(data, [builder.and_(value, I64(WIDTH - 1))])
                value = builder.and_(value, I64(-WIDTH))
        data = builder.gep(data, [builder.mul(value, whole.strides[axis])])
    return ViewParts(data, shape + whole.shape[len(kinds) :], strides + whole.strides[len(kinds) :])


@primitive(operator.getitem, (ViewType, types.Any))
def _read(gpu: bool, view: Any, index: Any) -> Meaning:
    result = _selected(view, index)

    def emit(context: Any, builder: Any, array: Any, at: Any) -> Any:
        part = _select(context, builder, view, index, array, at)
        return part.joined(builder) if part.shape else load(builder, part.data, context.get_value_type(result))

    return None if result is None else (result, emit)


@primitive(operator.setitem, (ViewType, types.Any, types.Any))
def _write(gpu: bool, view: Any, index: Any, source: Any) -> Meaning:
    """One item or pack; or a tuple of them, into a vector."""
    target = _selected(view, index)
    spread = isinstance(target, ViewType)
    if target is None or (spread and (target.ndim > 1 or not isinstance(source, types.BaseTuple))):
        return None
    item, kinds = (target.item, tuple(source)) if spread else (target, (source,))
    if any(getattr(kind, "width", 1) > getattr(item, "width", 1) for kind in kinds):
        return None

    def emit(context: Any, builder: Any, array: Any, at: Any, given: Any) -> None:
        part = _select(context, builder, view, index, array, at)
        values = unpack_tuple(builder, given, len(kinds)) if spread else [given]
        for k, (kind, value) in enumerate(zip(kinds, values, strict=True)):
            pointer = builder.gep(part.data, [builder.mul(I64(k), part.strides[0])]) if k else part.data
            store(builder, pointer, cast(context, builder, kind, item, value))

    return types.none, emit


def cast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    """As an assignment converts: it may round to the precision of its target."""
    if isinstance(target, PackType):
        return convert(context, builder, source, target, value)
    return context.cast(builder, value, source, target)


@primitive(len, (ViewType,))
def _length(gpu: bool, view: Any) -> Meaning:
    if isinstance(view, ViewType):
        return types.int64, lambda context, builder, array: builder.extract_value(array, [1, 0])
    return None


@kernel
def as_index(value: Any, count: int) -> int:
    """An index below `count`, whatever the value: another thread can overwrite a row after it has been checked."""
    return min(int(min(value, 1e9)), count - 1) if value > 0 else 0


def flattened(array: Any) -> Any:
    """Rows that lie end to end, with no padding, as one vector."""
    return array.ravel()


@primitive(flattened)
def _flattened(gpu: bool, view: Any) -> Meaning:
    def emit(context: Any, builder: Any, array: Any) -> Any:
        whole = ViewParts.of(builder, array)
        return ViewParts(whole.data, [reduce(builder.mul, whole.shape)], [I64(1)]).joined(builder)

    return ViewType(view.item, 1), emit


@infer_getattr
class _ViewAttributes(AttributeTemplate):
    key = ViewType

    def resolve_shape(self, view: ViewType) -> Any:
        return types.UniTuple(types.int64, view.ndim)


@lower_getattr(ViewType, "shape")
def _shape(context: Any, builder: Any, kind: ViewType, array: Any) -> Any:
    return builder.extract_value(array, 1)
