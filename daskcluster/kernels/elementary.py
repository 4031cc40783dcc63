"""`exp` and `log` on vectors of either precision, to within a few units in the last place."""

import math
from typing import Any

import numpy as np

from daskcluster.kernels.compiling import inlined
from daskcluster.kernels.simd import bits_left, bits_plus, bits_right, is_double

# ln 2 in two parts, the first short enough that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LOG2_E = 1 / math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))
_SHORT_EXP_SERIES, _SHORT_ATANH_SERIES = _EXP_SERIES[-8:], _ATANH_SERIES[-5:]


def _layout(real: Any, integer: Any) -> tuple[int, float, int, int]:
    """The mantissa's length m, 2^m plus the exponent's bias, the bits of 2^m, and those from √½ up to 1.

    Floats near 2^m are integers whose value is in their low bits.
    """
    length, bias = np.finfo(real).nmant, np.finfo(real).maxexp - 1
    integers, one, root = (int(real(value).view(integer)) for value in (2.0**length, 1, math.sqrt(0.5)))
    return length, 2.0**length + bias, integers, one - root


_DOUBLE, _SINGLE = _layout(np.float64, np.int64), _layout(np.float32, np.int32)


@inlined
def _polynomial(coefficients: Any, x: Any) -> Any:
    """The highest power first. Even and odd powers have a chain each, so that neither waits for the other."""
    square = x * x
    first, second = square * coefficients[0] + coefficients[2], square * coefficients[1] + coefficients[3]
    for pair in range(2, len(coefficients) // 2):
        first, second = first * square + coefficients[2 * pair], second * square + coefficients[2 * pair + 1]
    value = first * x + second
    return value * x + coefficients[-1] if len(coefficients) % 2 else value


@inlined
def exp(x: Any) -> Any:
    """e^x for x within ±700, or ±80 in float32, as 2^n times a series in the remainder."""
    length, bias, _, _ = _DOUBLE if is_double(x) else _SINGLE
    biased = x * _LOG2_E + bias
    n = biased - bias
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    series = _polynomial(_EXP_SERIES, rest) if is_double(x) else _polynomial(_SHORT_EXP_SERIES, rest)
    return series * bits_left(biased, length)


@inlined
def log(x: Any) -> Any:
    """ln x for positive normal x, as n ln 2 plus a series in a mantissa between √½ and √2."""
    length, bias, integers, rounding = _DOUBLE if is_double(x) else _SINGLE
    biased = bits_plus(bits_right(bits_plus(x, rounding), length), integers)
    power = bits_left(biased, length)
    ratio = (x - power) / (x + power)
    square = ratio * ratio
    series = _polynomial(_ATANH_SERIES, square) if is_double(x) else _polynomial(_SHORT_ATANH_SERIES, square)
    return (biased - bias) * (_LN2_HIGH + _LN2_LOW) + ratio * series
