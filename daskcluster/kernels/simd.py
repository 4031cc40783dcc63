"""A SIMD vector type for numba with `exp` and `log`, so that kernels choose their own register blocking.

numba's auto-vectoriser leaves `exp`, `log` and blocked products scalar. These vectors are LLVM's generic
ones, which it maps to whatever the processor has. `+`, `-`, `*` and `/` work lane by lane and broadcast
scalars. A *register* is one hardware vector; a *panel* is several, which hides the latency of each.

The widths differ between processors, and so between the workers of one fit. Only scratch space that lasts for
one call may follow them. An array that is kept may reach another process, so it is padded to the *widest*
register or panel, which every narrower one divides.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from daskcluster.kernels.compiling import inlined

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Four panels of sums and one of operands must fit the register file: 32 x 64 bytes, or else 512 bytes.
WIDEST_REGISTER_BYTES, WIDEST_PANEL_BYTES = _WIDEST = 64, 256
REGISTER_BYTES, PANEL_BYTES = _WIDEST if "+avx512f" in _FEATURES else (32, 64)
# This flag lets a product and a sum fuse, and permits no other reordering.
_CONTRACT = ("contract",)


class Vector(types.Type):
    """The numba type of `n_bytes` of `dtype` values that are held in registers."""

    def __init__(self, dtype: types.Type, n_bytes: int) -> None:
        self.dtype = dtype
        self.lanes = n_bytes * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _widen(context: Any, builder: Any, value: Any, kind: types.Type, vector: Vector) -> Any:
    """Return a vector as it is, and a scalar in every lane."""
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, vector.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, blank, ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None)
    )


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make a code generator from `emit(builder, *vectors)`, with scalar arguments broadcast."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, *pair, signature.return_type) for pair in pairs))

    return generate


def _first_vector(*kinds: types.Type) -> Vector | None:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _define_operator(functions: tuple[Any, ...], instruction: str) -> None:
    generate = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_CONTRACT))
    for function in functions:
        type_callable(function)(lambda context: lambda a, b: _first_vector(a, b))
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *kinds)(generate)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _address(context: Any, builder: Any, kinds: Any, arguments: Any, vector: Vector) -> Any:
    array = context.make_array(kinds[0])(context, builder, arguments[0])
    index = [context.cast(builder, arguments[i], kinds[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _define_width(n_bytes: int) -> tuple[Any, Any, Any]:
    """Define `load(lines, line, start)`, `fill(lines, value)` and `lanes(lines)` for one vector width."""

    @intrinsic
    def load(typing: Any, lines: Any, line: Any, start: Any) -> Any:
        vector = Vector(lines.dtype, n_bytes)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_address(context, builder, signature.args, arguments, vector), align=4)

        return vector(lines, line, start), generate

    @intrinsic
    def fill(typing: Any, lines: Any, value: Any) -> Any:
        vector = Vector(lines.dtype, n_bytes)
        return vector(lines, value), lambda c, b, _, arguments: _widen(c, b, arguments[1], value, vector)

    @intrinsic
    def lanes(typing: Any, lines: Any) -> Any:
        count = Vector(lines.dtype, n_bytes).lanes
        return types.intp(lines), lambda context, *_: context.get_constant(types.intp, count)

    return load, fill, lanes


load_register, fill_register, register_lanes = _define_width(REGISTER_BYTES)
load_panel, fill_panel, panel_lanes = _define_width(PANEL_BYTES)


def _define_widening(n_bytes: int) -> Any:
    """Define `load(lines, line, start)` of float64 from lines of either precision.

    It takes the values that follow `lines[line, start]` in memory, whatever the array's order.
    """

    @intrinsic
    def load(typing: Any, lines: Any, line: Any, start: Any) -> Any:
        wide = Vector(types.float64, n_bytes)
        stored = Vector(lines.dtype, wide.lanes * lines.dtype.bitwidth // 8)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = builder.load(_address(context, builder, signature.args, arguments, stored), align=1)
            return builder.fpext(value, context.get_value_type(wide))

        return wide(lines, line, start), generate

    return load


load_double, load_quad = _define_widening(REGISTER_BYTES), _define_widening(32)


def _define_shuffle(*picks: int) -> Any:
    """Define `f(a, b)`, whose lanes are the `picks` from those of `a` followed by those of `b`."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks))

    @intrinsic
    def shuffle(typing: Any, a: Any, b: Any) -> Any:
        return a(a, b), _lanewise(lambda builder, left, right: builder.shuffle_vector(left, right, mask))

    return shuffle


evens, odds = _define_shuffle(0, 4, 2, 6), _define_shuffle(1, 5, 3, 7)
low_halves, high_halves = _define_shuffle(0, 1, 4, 5), _define_shuffle(2, 3, 6, 7)


@intrinsic
def is_double(typing: Any, vector: Any) -> Any:
    """Return whether the lanes are float64, as a constant, so that the other branch is compiled away."""
    double = vector.dtype == types.float64
    return types.boolean(vector), lambda context, *_: context.get_constant(types.boolean, double)


@intrinsic
def quad(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return four scalars as a float64 vector, the type that `load_quad` gives from float64 lines."""
    vector = Vector(types.float64, 32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = ir.Constant(ir.VectorType(arguments[0].type, 4), ir.Undefined)
        for lane, scalar in enumerate(arguments):
            value = builder.insert_element(value, scalar, ir.IntType(32)(lane))
        return builder.fpext(value, context.get_value_type(vector))

    return vector(a, a, a, a), generate


@intrinsic
def store(typing: Any, lines: Any, line: Any, start: Any, vector: Any) -> Any:
    """Write a vector to `lines[line, start:]`, rounded to their precision."""
    stored = Vector(lines.dtype, vector.lanes * lines.dtype.bitwidth // 8)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = builder.fptrunc(arguments[3], context.get_value_type(stored))
        builder.store(value, _address(context, builder, signature.args, arguments, stored), align=1)

    return types.void(lines, line, start, vector), generate


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Return the sum of the lanes, added pairwise."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        while (half := value.type.count // 2) > 0:
            picks = (
                ir.Constant(ir.VectorType(ir.IntType(32), half), list(range(s, s + half))) for s in (0, half)
            )
            value = builder.fadd(*(builder.shuffle_vector(value, value, pick) for pick in picks))
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), generate


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then if a < b else otherwise` in each lane. Minima and maxima become single instructions."""
    generate = _lanewise(lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered("<", a, b), x, y))
    return _first_vector(a, b, then, otherwise)(a, b, then, otherwise), generate  # type: ignore[misc]


@intrinsic
def lanes_above(typing: Any, vector: Any, least: Any) -> Any:
    """Return a bit for each lane, from the lowest on, which is set if the lane exceeds `least`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_ordered(">", arguments[0], _widen(context, builder, arguments[1], least, vector))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.uint64(vector, least), generate


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    """Return how many of the 64 bits are set."""
    return types.int64(bits), lambda context, builder, _, arguments: builder.ctpop(arguments[0])


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Return the position of the lowest bit that is set."""
    return bits(bits), lambda context, builder, _, arguments: builder.cttz(arguments[0], cgutils.true_bit)


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    """Return the square root of each lane."""
    name = f"llvm.sqrt.v{vector.lanes}f{vector.dtype.bitwidth}"

    def emit(builder: Any, value: Any) -> Any:
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(value.type, [value.type]), name
        )
        return builder.call(function, [value])

    return vector(vector), _lanewise(emit)


def _define_bitwise(instruction: str) -> Any:
    """Define `f(vector, integer)` on the bits of the lanes."""

    @intrinsic
    def apply(typing: Any, vector: Any, operand: Any) -> Any:
        width = vector.dtype.bitwidth
        bits = Vector(types.Integer.from_bitwidth(width), vector.lanes * width // 8)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            other = _widen(context, builder, arguments[1], signature.args[1], bits)
            result = getattr(builder, instruction)(builder.bitcast(arguments[0], other.type), other)
            return builder.bitcast(result, arguments[0].type)

        return vector(vector, operand), generate

    return apply


bits_left, bits_right, bits_plus = (_define_bitwise(name) for name in ("shl", "lshr", "add"))


# ln 2 in two parts, the first short enough that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LOG2_E = 1 / math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))


def _layout(real: Any, integer: Any) -> tuple[int, float, int, int]:
    """Return the constants with which `exp` and `log` take a float apart.

    They are the mantissa's length m, 2^m plus the exponent's bias, the bits of 2^m, and the bits of 1 less
    those of √½. Floats near 2^m are integers whose value is in their low bits.
    """
    length, bias = np.finfo(real).nmant, np.finfo(real).maxexp - 1
    integers, one, root = (int(real(value).view(integer)) for value in (2.0**length, 1, math.sqrt(0.5)))
    return length, 2.0**length + bias, integers, one - root


_DOUBLE, _SINGLE = _layout(np.float64, np.int64), _layout(np.float32, np.int32)


def _define_series(coefficients: tuple[float, ...], n_single: int) -> Any:
    """Define the polynomial with these coefficients, highest power first. float32 takes the last few.

    Even and odd powers have a chain of products each, so that neither waits for the other.
    """

    @intrinsic
    def series(typing: Any, vector: Any) -> Any:
        used = coefficients if vector.dtype == types.float64 else coefficients[-n_single:]

        def emit(builder: Any, x: Any) -> Any:
            def multiply_add(a: Any, b: Any, c: Any) -> Any:
                return builder.fadd(builder.fmul(a, b, flags=_CONTRACT), c, flags=_CONTRACT)

            terms = [ir.Constant(x.type, [value] * vector.lanes) for value in used]
            square, (first, second) = builder.fmul(x, x, flags=_CONTRACT), terms[:2]
            for at in range(2, len(terms) - 1, 2):
                first = multiply_add(first, square, terms[at])
                second = multiply_add(second, square, terms[at + 1])
            value = multiply_add(first, x, second)
            return multiply_add(value, x, terms[-1]) if len(terms) % 2 else value

        return vector(vector), _lanewise(emit)

    return series


_exp_series, _atanh_series = _define_series(_EXP_SERIES, 8), _define_series(_ATANH_SERIES, 5)


@inlined
def exp(x: Any) -> Any:
    """Return e^x for x within ±700, or ±80 in float32, as 2^n times a series in the remainder."""
    length, bias, _, _ = _DOUBLE if is_double(x) else _SINGLE
    biased = x * _LOG2_E + bias
    n = biased - bias
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    return _exp_series(rest) * bits_left(biased, length)


@inlined
def log(x: Any) -> Any:
    """Return ln x for positive normal x, as n ln 2 plus a series in a mantissa between √½ and √2."""
    length, bias, integers, rounding = _DOUBLE if is_double(x) else _SINGLE
    biased = bits_plus(bits_right(bits_plus(x, rounding), length), integers)
    power = bits_left(biased, length)
    ratio = (x - power) / (x + power)
    return (biased - bias) * (_LN2_HIGH + _LN2_LOW) + ratio * _atanh_series(ratio * ratio)
