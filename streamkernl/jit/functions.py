"""Elementary functions of packs, as plain arithmetic that every device vectorises. Uncompiled, they are NumPy's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from streamkernl.jit import cpu
from streamkernl.jit.aliases import Builder, Context, NumbaType, Value
from streamkernl.jit.pack import Expression, MaskType, PackType, common, convert, lanewise
from streamkernl.jit.primitives import Meaning, call_llvm, constant, primitive, shuffle, vector_of
from streamkernl.jit.records import Pack
from streamkernl.jit.symbols import Symbol, with_derivative

LN2_HIGH = 0.693145751953125  # ln 2 in so few bits that its multiples are exact
LN2_LOW = 1.4286068203094172e-06
PI_HIGH, PI_LOW = 3.140625, 9.676535897932385e-04  # likewise


def _compiled_as(formula: Callable[..., Any]) -> Callable[[Any], Callable[..., Any]]:
    def register(function: Any) -> Any:
        lanewise(function, formula)
        return function

    return register


def _format(x: Expression) -> tuple[Any, int, int]:
    """The integer type as wide as x, the bits of its fraction, and the bias of its exponent."""
    info = np.finfo(f"float{x.kind.bits}")
    return vector_of(ir.IntType(x.kind.bits), x.kind.width), info.nmant, info.maxexp - 1


def _polynomial(x: Expression, coefficients: list[Any]) -> Expression:
    """Estrin's scheme: a tick waits on this, so a short chain matters more than a few products."""
    if len(coefficients) == 1:
        return x.like(coefficients[0])
    pairs = [coefficients[k : k + 2] for k in range(0, len(coefficients), 2)]
    return _polynomial(x * x, [x * pair[1] + pair[0] if pair[1:] else pair[0] for pair in pairs])


def _exponential(x: Expression) -> tuple[Expression, Expression]:
    """`power` and `excess`, with exp(x) = power * (1 + excess) and `power` a power of two."""
    integers, fraction, bias = _format(x)
    x = x.at_most((bias - 2) * math.log(2)).at_least((2 - bias) * math.log(2))
    rounder = 1.5 * 2**fraction + bias  # adding it leaves the biased exponent in the lowest bits
    rounded = x * (1 / math.log(2)) + rounder
    doublings = rounded - rounder
    rest = x - doublings * LN2_HIGH - doublings * LN2_LOW
    exponent = x.builder.shl(x.builder.bitcast(rounded.value, integers), constant(integers, fraction))
    terms = 6 if x.kind.bits == 32 else 13
    series = _polynomial(rest, [1 / math.factorial(k + 1) for k in range(terms)])
    return x.like(x.builder.bitcast(exponent, x.kind.llvm)), rest * series


def _exp(x: Expression) -> Expression:
    power, excess = _exponential(x)
    return power * excess + power


def _tanh(x: Expression) -> Expression:
    power, excess = _exponential(x + x)
    return (power * excess + (power - 1)) / (power * excess + (power + 1))


def _sigmoid(x: Expression) -> Expression:
    power, excess = _exponential(x * -1)
    return x.like(1) / (power * excess + (power + 1))


def _log(x: Expression) -> Expression:
    """With x = 2^n m and m near 1, log x = n ln 2 + 2 atanh((m - 1) / (m + 1))."""
    builder, (integers, fraction, _) = x.builder, _format(x)
    bits, shift = builder.bitcast(x.value, integers), constant(integers, fraction)
    doublings = builder.ashr(builder.sub(bits, builder.bitcast(x.like(0.5**0.5).value, integers)), shift)
    near_one = x.like(builder.bitcast(builder.sub(bits, builder.shl(doublings, shift)), x.kind.llvm))
    ratio = (near_one - 1) / (near_one + 1)
    series = _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(5 if x.kind.bits == 32 else 11)])
    return x.like(builder.sitofp(doublings, x.kind.llvm)) * math.log(2) + ratio * series


def _sine(x: Expression, quarter_turns: int) -> Expression:
    """sin(x + quarter_turns * pi / 2). With the argument as k pi + r and |r| <= pi / 2, it is (-1)^k sin(r)."""
    builder, (integers, fraction, _) = x.builder, _format(x)
    rounded = x * (1 / math.pi) + quarter_turns / 2 + 1.5 * 2**fraction  # leaves k in the lowest bits
    half_turns = rounded - 1.5 * 2**fraction - quarter_turns / 2
    rest = x - half_turns * PI_HIGH - half_turns * PI_LOW
    terms = 7 if x.kind.bits == 32 else 12
    sine = rest * _polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k + 1) for k in range(terms)])
    sign = builder.shl(builder.bitcast(rounded.value, integers), constant(integers, x.kind.bits - 1))
    return x.like(builder.bitcast(builder.xor(builder.bitcast(sine.value, integers), sign), x.kind.llvm))


def _by_halves(x: Expression, instruction: str, operands: Callable[[Any], tuple[Any, ...]]) -> Expression:
    halves = [shuffle(x.builder, x.value, x.value, range(start, start + 8)) for start in (0, 8)]
    low, high = (call_llvm(x.builder, instruction, half.type, *operands(half)) for half in halves)
    return x.like(shuffle(x.builder, low, high, range(16)))


def _rough_rsqrt(x: Expression) -> Expression:
    builder = x.builder
    if x.kind == PackType(32, 16) and cpu.has("avx512f"):
        every_lane = ir.IntType(16)(-1)
        return x.like(call_llvm(builder, "llvm.x86.avx512.rsqrt14.ps.512", x.kind.llvm, x.value, x.value, every_lane))
    if x.kind == PackType(32, 16) and cpu.has("avx"):
        return _by_halves(x, "llvm.x86.avx.rsqrt.ps.256", lambda half: (half,))
    if x.kind == PackType(64, 16) and cpu.has("avx512f"):
        root = _by_halves(x, "llvm.x86.avx512.rsqrt14.pd.512", lambda half: (half, half, ir.IntType(8)(-1)))
        for _ in range(2):  # each of Newton's steps doubles the 14 good bits
            root = root * 0.5 * (x.like(1) - x * root * root) + root
        return root
    return x.like(1) / x.intrinsic("sqrt")


@_compiled_as(_exp)
def exp(x: Pack) -> Pack:
    """Saturates just inside the range of the type, so it is never zero or infinite."""
    return np.exp(x)


@_compiled_as(_log)
def log(x: Pack) -> Pack:
    """For positive, finite x only."""
    return np.log(x)


@_compiled_as(_tanh)
def tanh(x: Pack) -> Pack:
    return np.tanh(x)


@_compiled_as(_sigmoid)
def sigmoid(x: Pack) -> Pack:
    return Symbol("sigmoid", x) if isinstance(x, Symbol) else np.exp(-np.logaddexp(0, -x))


@_compiled_as(lambda x: _sine(x, 0))
def sin(x: Pack) -> Pack:
    return np.sin(x)


@_compiled_as(lambda x: _sine(x, 1))
def cos(x: Pack) -> Pack:
    return np.cos(x)


def surrogate(value: Pack, x: Pack, derivative: Pack) -> Pack:
    """For a cell's `step` or a loss: `value`, with `derivative` taken for its derivative by `x`."""
    return with_derivative(value, x, derivative) if isinstance(x, Symbol) else value


def spike(x: Pack) -> Pack:
    """For a cell's `step`: 1 where x > 0 and else 0, with the triangular surrogate of Bellec et al. (2018)."""
    return surrogate((x > 0) * 1.0, x, 0.3 * np.maximum(1 - abs(x), 0))


@_compiled_as(lambda x: x.intrinsic("sqrt"))
def sqrt(x: Pack) -> Pack:
    return np.sqrt(x)


@_compiled_as(_rough_rsqrt)
def rough_rsqrt(x: Pack) -> Pack:
    """1 / sqrt(x), to 4e-4 or better in float32 and exact in float64. Good enough for the size of a step."""
    return 1 / np.sqrt(x)


@_compiled_as(lambda x, low, high: x.at_least(low).at_most(high))
def clamp(x: Pack, low: Pack, high: Pack) -> Pack:
    """NaN stays NaN."""
    return np.clip(x, low, high)


def where(condition: Pack, chosen: Pack, otherwise: Pack) -> Pack:
    """A choice in each lane. Between two plain numbers, it has single precision until it meets a pack."""
    found = np.where(condition, chosen, otherwise)
    return found[()] if isinstance(found, np.ndarray) else found


@primitive(where)
def _where(gpu: bool, condition: NumbaType, *kinds: NumbaType) -> Meaning:
    if not isinstance(condition, MaskType | types.Boolean):
        return None
    values = common(*kinds) or PackType(32)
    pack = PackType(values.bits, max(values.width, getattr(condition, "width", 1)))

    def emit(context: Context, builder: Builder, choice: Value, *options: Value) -> Value:
        pairs = zip(kinds, options, strict=True)
        return builder.select(choice, *(convert(context, builder, kind, pack, value) for kind, value in pairs))

    return pack, emit
