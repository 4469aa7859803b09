"""The floating-point type of kernels. A pack is a SIMD vector with one number in each lane; one lane makes a scalar.

Plain Python numbers take the precision of the pack that they meet, as they do with a tensor. So `0.5 * x` stays
float32, and `squares = 0.0` can start a sum of packs.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import lower_cast, models, register_model

from streamkernl.jit.aliases import Builder, Context, Emit, LlvmType, NumbaType, Value
from streamkernl.jit.internals import (
    Conversion,
)
from streamkernl.jit.primitives import I64, Meaning, Pattern, call_llvm, constant, primitive, splat, vector_of

PLAIN = (types.Integer, types.Float, types.Boolean)


class PackType(types.Type):
    """`width` floats of `bits` bits each."""

    def __init__(self, bits: int, width: int = 1) -> None:
        self.bits, self.width = bits, width
        super().__init__(f"real{bits}x{width}")

    @property
    def element(self) -> LlvmType:
        return ir.FloatType() if self.bits == 32 else ir.DoubleType()

    @property
    def llvm(self) -> LlvmType:
        return vector_of(self.element, self.width)

    def unify(self, context: Context, other: NumbaType) -> "PackType | None":
        return common(self, other)

    def can_convert_from(self, context: Context, other: NumbaType) -> Conversion | None:
        return Conversion.safe if common(self, other) == self else None


class MaskType(types.Type):
    """The result of a comparison in each lane."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"mask{width}")

    def unify(self, context: Context, other: NumbaType) -> "MaskType | None":
        return self if other == types.boolean else None  # inference can first see a pack as a plain 0.0


register_model(PackType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))
register_model(MaskType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), kind.width))
)


def truth(width: int) -> NumbaType:
    """The type of a comparison between packs of this width."""
    return types.boolean if width == 1 else MaskType(width)


def common(*kinds: NumbaType) -> PackType | None:
    """The type that these numbers are promoted to, or None unless all are numbers and one is a pack."""
    packs = [kind for kind in kinds if isinstance(kind, PackType)]
    if not packs or not all(isinstance(kind, (PackType, *PLAIN)) for kind in kinds):
        return None
    return PackType(max(pack.bits for pack in packs), max(pack.width for pack in packs))


def convert(context: Context, builder: Builder, source: NumbaType, target: PackType, value: Value) -> Value:
    """Cast a number or a pack to the precision of `target`, and broadcast a scalar to all its lanes."""
    if not isinstance(source, PackType):
        value = context.cast(builder, value, source, getattr(types, f"float{target.bits}"))
        source = PackType(target.bits)
    if source.bits != target.bits:
        resize = builder.fpext if source.bits < target.bits else builder.fptrunc
        value = resize(value, vector_of(target.element, source.width))
    return value if source.width == target.width else splat(builder, value, target.width)


for _source in (PackType, *PLAIN):
    lower_cast(_source, PackType)(convert)


class Expression:
    """An LLVM value that holds a pack. Its operators emit instructions, so that formulas read as arithmetic."""

    def __init__(self, builder: Builder, kind: PackType, value: Value, gpu: bool = False) -> None:
        self.builder, self.kind, self.value, self.gpu = builder, kind, value, gpu

    def like(self, value: "Operand") -> "Expression":
        """A constant or an LLVM value, as an expression of the same type as this one."""
        if isinstance(value, Expression):
            return value
        if isinstance(value, int | float):
            value = constant(self.kind.llvm, float(value))
        return Expression(self.builder, self.kind, value, self.gpu)

    def apply(self, instruction: str, other: "Operand") -> "Expression":
        # Allows fused multiply-adds, but no other fast math: sums keep their order, and NaN still propagates.
        emit = getattr(self.builder, instruction)
        return self.like(emit(self.value, self.like(other).value, flags=["contract"]))

    def intrinsic(self, name: str) -> "Expression":
        lanes = f"v{self.kind.width}" if self.kind.width > 1 else ""
        return self.like(call_llvm(self.builder, f"llvm.{name}.{lanes}f{self.kind.bits}", self.kind.llvm, self.value))

    def compare(self, relation: str, other: "Operand") -> Value:
        emit = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        return emit(relation, self.value, self.like(other).value)

    def unless(self, condition: Value, other: "Operand") -> "Expression":
        """`other` in the lanes where `condition` holds, and this value in the rest."""
        return self.like(self.builder.select(condition, self.like(other).value, self.value))

    def at_most(self, bound: "Operand") -> "Expression":
        return self.unless(self.compare(">", bound), bound)

    def at_least(self, bound: "Operand") -> "Expression":
        return self.unless(self.compare("<", bound), bound)

    def __abs__(self) -> "Expression":
        if self.gpu:  # NVIDIA's compiler lacks this LLVM intrinsic
            return self.unless(self.compare("<", 0), self * -1)
        return self.intrinsic("fabs")

    def __add__(self, other: "Operand") -> "Expression":
        return self.apply("fadd", other)

    def __sub__(self, other: "Operand") -> "Expression":
        return self.apply("fsub", other)

    def __mul__(self, other: "Operand") -> "Expression":
        return self.apply("fmul", other)

    def __truediv__(self, other: "Operand") -> "Expression":
        return self.apply("fdiv", other)


Operand: TypeAlias = Expression | Value | float


def lanewise(function: Callable[..., Any], formula: Callable[..., Any], *patterns: Pattern, test: bool = False) -> None:
    """Compile `function` of packs as `formula` of expressions. With `test`, the formula is a comparison."""

    @primitive(function, *patterns)
    def define(gpu: bool, *kinds: NumbaType) -> Meaning:
        # Plain numbers must give a plain number, since a float64 pack would promote the float32 packs that it meets.
        plain = not patterns and all(isinstance(kind, PLAIN) for kind in kinds)
        pack = PackType(64) if plain else common(*kinds)
        if pack is None:
            return None

        def emit(context: Context, builder: Builder, *values: Value) -> Value:
            widened = (convert(context, builder, kind, pack, v) for kind, v in zip(kinds, values, strict=True))
            result = formula(*(Expression(builder, pack, value, gpu) for value in widened))
            return result if test else result.value

        return truth(pack.width) if test else types.float64 if plain else pack, emit


_PAIRS = [(PackType, types.Any), *((plain, PackType) for plain in PLAIN)]
for _name in ("add", "sub", "mul", "truediv"):
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        lanewise(_operator, getattr(operator, _name), *_PAIRS)
for _name, _relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    lanewise(getattr(operator, _name), lambda a, b, r=_relation: a.compare(r, b), *_PAIRS, test=True)
lanewise(min, Expression.at_most, *_PAIRS)
lanewise(max, Expression.at_least, *_PAIRS)
lanewise(abs, abs, (PackType,))
lanewise(operator.neg, lambda x: x * -1, (PackType,))


def _to_plain(function: type, result: NumbaType, emit: Emit) -> None:
    """Let `int` or `float` convert a pack of one lane."""

    @primitive(function, (PackType,))
    def define(gpu: bool, *kinds: NumbaType) -> Meaning:
        if len(kinds) == 1 and isinstance(kinds[0], PackType) and kinds[0].width == 1:
            return result, lambda context, builder, value: emit(context, builder, kinds[0], value)
        return None


_to_plain(int, types.int64, lambda context, builder, kind, value: builder.fptosi(value, I64))
_to_plain(float, types.float64, lambda context, builder, kind, x: convert(context, builder, kind, PackType(64), x))


@primitive(operator.and_, (MaskType, MaskType))
def _both(gpu: bool, first: NumbaType, second: NumbaType) -> Meaning:
    if isinstance(first, MaskType) and first == second:
        return first, lambda context, builder, a, b: builder.and_(a, b)
    return None
