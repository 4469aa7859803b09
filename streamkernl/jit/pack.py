"""The number type of kernels: one real, or one real in each vector lane.

Plain Python numbers take the precision of the pack that they meet. So `0.5 * x` stays float32, and
`energy = 0.0` can start a sum of packs.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_cast, models, register_model

from streamkernl.jit.internals import (
    Conversion,
)
from streamkernl.jit.primitives import I64, Meaning, call_llvm, constant, primitive, splat, vector_of

PLAIN = (types.Integer, types.Float, types.Boolean)


class PackType(types.Type):
    def __init__(self, bits: int, width: int = 1) -> None:
        self.bits, self.width = bits, width
        super().__init__(f"real{bits}x{width}")

    @property
    def element(self) -> Any:
        return ir.FloatType() if self.bits == 32 else ir.DoubleType()

    @property
    def llvm(self) -> Any:
        return vector_of(self.element, self.width)

    def unify(self, context: Any, other: Any) -> "PackType | None":
        return common(self, other)

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if common(self, other) == self else None


class MaskType(types.Type):
    """The result of a comparison in each lane."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"mask{width}")

    def unify(self, context: Any, other: Any) -> "MaskType | None":
        return self if other == types.boolean else None  # as when a sum is first seen as 0.0


register_model(PackType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))
register_model(MaskType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), kind.width))
)


def truth(width: int) -> Any:
    return types.boolean if width == 1 else MaskType(width)


def common(*kinds: Any) -> PackType | None:
    """The pack that all these numbers widen to."""
    packs = [kind for kind in kinds if isinstance(kind, PackType)]
    if not packs or not all(isinstance(kind, (PackType, *PLAIN)) for kind in kinds):
        return None
    return PackType(max(pack.bits for pack in packs), max(pack.width for pack in packs))


def convert(context: Any, builder: Any, source: Any, target: PackType, value: Any) -> Any:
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
    """A pack while its code is being written, so that formulas can use Python's operators."""

    def __init__(self, builder: Any, kind: PackType, value: Any, gpu: bool = False) -> None:
        self.builder, self.kind, self.value, self.gpu = builder, kind, value, gpu

    def like(self, value: Any) -> "Expression":
        if isinstance(value, Expression):
            return value
        if isinstance(value, int | float):
            value = constant(self.kind.llvm, float(value))
        return Expression(self.builder, self.kind, value, self.gpu)

    def apply(self, instruction: str, other: Any) -> "Expression":
        # Fusing is the only liberty taken: the order of sums stays as written, and NaN stays visible.
        emit = getattr(self.builder, instruction)
        return self.like(emit(self.value, self.like(other).value, flags=["contract"]))

    def intrinsic(self, name: str) -> "Expression":
        lanes = f"v{self.kind.width}" if self.kind.width > 1 else ""
        return self.like(call_llvm(self.builder, f"llvm.{name}.{lanes}f{self.kind.bits}", self.kind.llvm, self.value))

    def compare(self, relation: str, other: Any) -> Any:
        emit = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        return emit(relation, self.value, self.like(other).value)

    def unless(self, condition: Any, other: Any) -> "Expression":
        return self.like(self.builder.select(condition, self.like(other).value, self.value))

    def at_most(self, bound: Any) -> "Expression":
        return self.unless(self.compare(">", bound), bound)

    def at_least(self, bound: Any) -> "Expression":
        return self.unless(self.compare("<", bound), bound)

    def __abs__(self) -> "Expression":
        if self.gpu:  # NVVM has no fabs
            return self.unless(self.compare("<", 0), self * -1)
        return self.intrinsic("fabs")

    def __add__(self, other: Any) -> "Expression":
        return self.apply("fadd", other)

    def __sub__(self, other: Any) -> "Expression":
        return self.apply("fsub", other)

    def __mul__(self, other: Any) -> "Expression":
        return self.apply("fmul", other)

    def __truediv__(self, other: Any) -> "Expression":
        return self.apply("fdiv", other)


def lanewise(function: Any, formula: Callable[..., Any], *patterns: Any, test: bool = False) -> None:
    """Compile `function` of packs as `formula` of expressions. A `test` gives a truth value a lane."""

    @primitive(function, *patterns)
    def define(gpu: bool, *kinds: Any) -> Meaning:
        # Plain numbers give a plain number, which will not drag the packs that it meets up to float64.
        plain = not patterns and all(isinstance(kind, PLAIN) for kind in kinds)
        pack = PackType(64) if plain else common(*kinds)
        if pack is None:
            return None

        def emit(context: Any, builder: Any, *values: Any) -> Any:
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


def _to_plain(function: Any, result: Any, emit: Callable[..., Any]) -> None:
    @primitive(function, (PackType,))
    def define(gpu: bool, *kinds: Any) -> Meaning:
        if len(kinds) == 1 and isinstance(kinds[0], PackType) and kinds[0].width == 1:
            return result, lambda context, builder, value: emit(context, builder, kinds[0], value)
        return None


_to_plain(int, types.int64, lambda context, builder, kind, value: builder.fptosi(value, I64))
_to_plain(float, types.float64, lambda context, builder, kind, x: convert(context, builder, kind, PackType(64), x))


@primitive(operator.and_, (MaskType, MaskType))
def _both(gpu: bool, first: Any, second: Any) -> Meaning:
    if isinstance(first, MaskType) and first == second:
        return first, lambda context, builder, a, b: builder.and_(a, b)
    return None
