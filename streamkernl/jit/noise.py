"""Random numbers as a function of a key and an index, so that a learner has no generator to save."""

from numba import types

from streamkernl.jit.aliases import Builder, Context, NumbaType, Value
from streamkernl.jit.lanes import LANE, lane_numbers
from streamkernl.jit.pack import Expression, PackType
from streamkernl.jit.primitives import I32, I64, Meaning, constant, primitive, splat
from streamkernl.jit.records import Lane, Pack, Real
from streamkernl.jit.storage import WIDTH

# Pairs of (shift, multiplier): the finalisers of SplitMix64 (Steele, Lea and Flood) and MurmurHash3 (Appleby).
ROUNDS = {
    64: ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)),
    32: ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)),
}
GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, whose multiples spread evenly
# The mean of a sum of four random bytes, and one over its standard deviation.
BYTES_MEAN, BYTES_SCALE = 4 * 127.5, (4 * (256**2 - 1) / 12) ** -0.5


def _scramble(value: int, bits: int) -> int:
    value %= 2**bits
    for shift, multiplier in ROUNDS[bits]:
        value = (value ^ value >> shift) * multiplier % 2**bits
    return value


def _emit_scramble(builder: Builder, value: Value, bits: int) -> Value:
    for shift, multiplier in ROUNDS[bits]:
        mixed = builder.xor(value, builder.lshr(value, constant(value.type, shift)))
        value = builder.mul(mixed, constant(value.type, multiplier))
    return value


def next_key(key: int, counter: int) -> int:
    """An unrelated key for each value of `counter`."""
    return _scramble(int(key) + (int(counter) + 1) * GOLDEN, 64) >> 1


def white_noise(key: int, index: Lane, scale: Real) -> Pack:
    """Noise of mean 0 and standard deviation `scale`: the sum of four random bytes, which is close to normal."""
    word = _scramble(key + index * (GOLDEN >> 32), 32)
    return (sum(word.to_bytes(4)) - BYTES_MEAN) * BYTES_SCALE * scale


@primitive(next_key)
def _next_key(gpu: bool, *kinds: NumbaType) -> Meaning:
    def emit(context: Context, builder: Builder, key: Value, counter: Value) -> Value:
        moved = builder.add(key, builder.mul(builder.add(counter, I64(1)), I64(GOLDEN)))
        return builder.lshr(_emit_scramble(builder, moved, 64), I64(1))

    return types.int64, emit


@primitive(white_noise)
def _white_noise(gpu: bool, _: NumbaType, lane: NumbaType, real: NumbaType) -> Meaning:
    pack = PackType(real.bits, WIDTH if lane == LANE else 1)

    def emit(context: Context, builder: Builder, key: Value, index: Value, scale: Value) -> Value:
        numbers = lane_numbers(builder, lane, index)
        spread = builder.mul(numbers, constant(numbers.type, GOLDEN >> 32))
        word = _emit_scramble(builder, builder.add(spread, splat(builder, builder.trunc(key, I32), pack.width)), 32)
        for shift, keep in ((8, 0x00FF00FF), (16, 0xFFFF)):  # adds up the four bytes, in pairs
            halves = (word, builder.lshr(word, constant(word.type, shift)))
            word = builder.add(*(builder.and_(half, constant(word.type, keep)) for half in halves))
        summed = Expression(builder, pack, builder.sitofp(word, pack.llvm))
        return ((summed - BYTES_MEAN) * BYTES_SCALE * splat(builder, scale, pack.width)).value

    return pack, emit
