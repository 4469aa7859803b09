"""Arrays inside kernels: a pointer, a shape and strides, indexed as in NumPy.

There are no bounds checks and no negative indices. An index from `lanes` reads or writes a whole pack, and
belongs on the last axis, or on the rows of `Panels`.
"""

import operator
from functools import reduce
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import infer_getattr, lower_getattr, models, register_model

from streamkernl.jit.aliases import Builder, Context, LlvmType, NumbaType, Value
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
from streamkernl.jit.records import Cube, Matrix, Real, Vector
from streamkernl.jit.storage import WIDTH


class ViewType(types.Type):
    """An array of `item`. A `panelled` one is laid out as `Panels` are."""

    def __init__(self, item: NumbaType, ndim: int, panelled: bool = False) -> None:
        self.item, self.ndim, self.panelled = item, ndim, panelled
        self.scalar = getattr(types, f"float{item.bits}") if isinstance(item, PackType) else item
        super().__init__(f"{'panels' if panelled else 'view'}{ndim}({item})")


@register_model(ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: object, kind: ViewType) -> None:
        axes = types.UniTuple(types.int64, kind.ndim)
        super().__init__(manager, kind, [("data", types.CPointer(kind.scalar)), ("shape", axes), ("strides", axes)])


class ViewParts(NamedTuple):
    """A view, taken apart into LLVM values.

    Strides count items, not bytes. For the rows of `Panels`, the stride is that of a panel divided by WIDTH.
    """

    data: Value
    shape: list[Value]
    strides: list[Value]

    @classmethod
    def of(cls, builder: Builder, view: Value) -> "ViewParts":
        data, shape, strides = (builder.extract_value(view, k) for k in range(3))
        return cls(data, unpack_tuple(builder, shape), unpack_tuple(builder, strides))

    def joined(self, builder: Builder) -> Value:
        axes = (pack_array(builder, values) for values in (self.shape, self.strides))
        return make_anonymous_struct(builder, [self.data, *axes])


def load(builder: Builder, pointer: Value, llvm_type: LlvmType) -> Value:
    return tag_memory(
        builder.load(builder.bitcast(pointer, llvm_type.as_pointer()), align=_alignment(pointer)), _memory_tag(pointer)
    )


def store(builder: Builder, pointer: Value, value: Value) -> None:
    target = builder.bitcast(pointer, value.type.as_pointer())
    tag_memory(builder.store(value, target, align=_alignment(pointer)), _memory_tag(pointer))


def _alignment(pointer: Value) -> int:
    return 4 if pointer.type.pointee == ir.FloatType() else 8


def _memory_tag(pointer: Value) -> str:
    return f"array of {pointer.type.pointee}"


def _indices(index: NumbaType) -> tuple[NumbaType, ...]:
    return tuple(index) if isinstance(index, types.BaseTuple) else (index,)


def _selected(view: NumbaType, index: NumbaType) -> NumbaType | None:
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


def _select(context: Context, builder: Builder, view: ViewType, index: NumbaType, array: Value, at: Value) -> ViewParts:
    """Emit `array[at]`, where `view` and `index` are their types. A single item comes back with an empty shape."""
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
def _read(gpu: bool, view: NumbaType, index: NumbaType) -> Meaning:
    result = _selected(view, index)

    def emit(context: Context, builder: Builder, array: Value, at: Value) -> Value:
        part = _select(context, builder, view, index, array, at)
        return part.joined(builder) if part.shape else load(builder, part.data, context.get_value_type(result))

    return None if result is None else (result, emit)


@primitive(operator.setitem, (ViewType, types.Any, types.Any))
def _write(gpu: bool, view: NumbaType, index: NumbaType, source: NumbaType) -> Meaning:
    """Assign a number or a pack to one item, or a tuple of them to a vector."""
    target = _selected(view, index)
    from_tuple = isinstance(target, ViewType)
    if target is None or (from_tuple and (target.ndim > 1 or not isinstance(source, types.BaseTuple))):
        return None
    item, kinds = (target.item, tuple(source)) if from_tuple else (target, (source,))
    if any(getattr(kind, "width", 1) > getattr(item, "width", 1) for kind in kinds):
        return None

    def emit(context: Context, builder: Builder, array: Value, at: Value, given: Value) -> None:
        part = _select(context, builder, view, index, array, at)
        values = unpack_tuple(builder, given, len(kinds)) if from_tuple else [given]
        for k, (kind, value) in enumerate(zip(kinds, values, strict=True)):
            pointer = builder.gep(part.data, [builder.mul(I64(k), part.strides[0])]) if k else part.data
            store(builder, pointer, cast(context, builder, kind, item, value))

    return types.none, emit


def cast(context: Context, builder: Builder, source: NumbaType, target: NumbaType, value: Value) -> Value:
    """Convert as an assignment does, which may round to the precision of the target."""
    if isinstance(target, PackType):
        return convert(context, builder, source, target, value)
    return context.cast(builder, value, source, target)


@primitive(len, (ViewType,))
def _length(gpu: bool, view: NumbaType) -> Meaning:
    if isinstance(view, ViewType):
        return types.int64, lambda context, builder, array: builder.extract_value(array, [1, 0])
    return None


@kernel
def as_index(value: Real, count: int) -> int:
    """`value` as an index, clamped to range(count), since another thread could overwrite a row after it is checked."""
    return min(int(min(value, 1e9)), count - 1) if value > 0 else 0


def flattened(array: Matrix | Cube) -> Vector:
    """An array as one vector. Its rows must lie end to end, with no padding."""
    return array.ravel()


@primitive(flattened)
def _flattened(gpu: bool, view: NumbaType) -> Meaning:
    def emit(context: Context, builder: Builder, array: Value) -> Value:
        whole = ViewParts.of(builder, array)
        return ViewParts(whole.data, [reduce(builder.mul, whole.shape)], [I64(1)]).joined(builder)

    return ViewType(view.item, 1), emit


@infer_getattr
class _ViewAttributes(AttributeTemplate):
    key = ViewType

    def resolve_shape(self, view: ViewType) -> NumbaType:
        return types.UniTuple(types.int64, view.ndim)


@lower_getattr(ViewType, "shape")
def _shape(context: Context, builder: Builder, kind: ViewType, array: Value) -> Value:
    return builder.extract_value(array, 1)
